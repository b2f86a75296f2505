"""The manual's pages, in the order in which it is read, and their blocks of code."""

import re

from support import ROOT

PAGES = [ROOT / name for name in re.findall(r'"(\S+\.md)"', (ROOT / "zensical.toml").read_text())]


def blocks(language, name=None):
    return [
        (page, text)
        for page in PAGES
        if name in (None, page.name)
        for text in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]
