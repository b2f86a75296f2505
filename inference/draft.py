"""For `init`: the text of a job file in the making."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any

_PLAIN = re.compile(r"([^\W\d]|\.{0,2}/)[\w./-]*( [\w./-]+)*")


@dataclass
class Draft:
    source: list[str] = field(default_factory=list)
    schema: list[str] = field(default_factory=list)
    features: dict[str, str] = field(default_factory=dict)
    guesses: list[str] = field(default_factory=list)
    """To print for the user."""
    label: str | None = None
    why_no_splits: str | None = None

    def add_feature(self, name: str, column: str, ops: list[str]) -> str:
        """Returns its name, which is changed if it is taken."""
        name = name.replace("$", "_")
        while name in self.features:
            name += "_"
        chain = f"[{', '.join(ops)}]"
        self.features[name] = chain if name == column else f"{{from: {yaml(column)}, ops: {chain}}}"
        return name

    def text(self, output: str) -> str:
        lines = ["# Written by `skewless init`. See docs/job-file.md and docs/ops.md."]

        def section(heading: str, entries: list[str]) -> None:
            lines.extend([heading, *(f"  {entry}" for entry in entries)])

        section("source:", self.source)
        section("schema:  # only these columns are read", self.schema)
        if self.why_no_splits:
            lines.append(f"# No `splits`, as {self.why_no_splits}.")
        else:
            section("splits:", ["fractions: {train: 0.9, eval: 0.1}"])
        section("features:", [f"{yaml(name)}: {ops}" for name, ops in self.features.items()])
        if self.label:
            lines.append(f"label: {yaml(self.label)}")
        shuffle = "shuffle: true  # false keeps the input order, for windows"
        section("output:", [f"path: {yaml(output)}", shuffle])
        return "\n".join(lines) + "\n"


def yaml(value: Any) -> str:
    """Plain where YAML would read it back as the same text, and otherwise quoted."""
    if isinstance(value, list):
        return f"[{', '.join(map(yaml, value))}]"
    is_word = isinstance(value, str) and _PLAIN.fullmatch(value)
    if is_word and value.lower() not in ("true", "false", "null"):
        return value
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
