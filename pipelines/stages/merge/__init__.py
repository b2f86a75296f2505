"""From a scan's summaries to the fit, in a tree: no task reads more than a share of them."""

from .fitting import Fit, Merge, add_merge, with_assets_saved
from .sections import GROUPS, Key, Sections, SectionWriter, Slot, Summaries, joined

__all__ = [
    "GROUPS",
    "Fit",
    "Key",
    "Merge",
    "SectionWriter",
    "Sections",
    "Slot",
    "Summaries",
    "add_merge",
    "joined",
    "with_assets_saved",
]
