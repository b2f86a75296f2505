"""What a command would print on standard error, as Python's warnings.

Each call issues them last, so a filter that makes them errors leaves its output published.
"""

from collections.abc import Iterable

from .schemas.errors import counted, warn
from .schemas.manifest import REJECTS, Manifest


def warn_of(texts: Iterable[str]) -> None:
    for text in dict.fromkeys(texts):
        warn(text)


def warn_of_run(manifest: Manifest, place: str) -> None:
    """For `run` and `apply`."""
    rows = manifest.rows
    if rows.rejected:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in manifest.rejects.items())
        warn(
            f"The run rejected {counted(rows.rejected, 'row')} of {rows.read:,} ({reasons}). "
            f"{place}/{REJECTS}/ has each, with its reason."
        )
    warn_of(manifest.warnings)


def warn_of_drift(rows: int, rejected: int) -> None:
    if rejected:
        warn(
            f"drift rejected {counted(rejected, 'row')} of {rows + rejected:,}, and compared the "
            "others. `apply` writes out each rejected row, with its reason."
        )


def of_predictions(warnings: Iterable[str], errors: int, first_error: str | None) -> list[str]:
    unread = f"{counted(errors, 'row')} got no prediction. The column `error` says why, as in "
    return [*warnings, *([f"{unread}{first_error}"] if errors else [])]
