"""A job file in the making, with its comments."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

Ops = list[str | dict[str, Any]]


class Section:
    """The keys under one top-level key."""

    def __init__(self) -> None:
        self.values = CommentedMap()
        self.comments: list[str] = []
        """Lines above its keys."""

    def set(self, key: str, value: Any, comment: str = "") -> None:
        key = _on_one_line(key)
        self.values[key] = _on_one_line(value)
        if comment:
            self.values.yaml_add_eol_comment(comment, key, column=0)


@dataclass
class Draft:
    source: Section = field(default_factory=Section)
    schema: Section = field(default_factory=Section)
    features: Section = field(default_factory=Section)
    guesses: list[str] = field(default_factory=list)
    """To print for the user."""
    label: str | None = None
    why_no_splits: str | None = None

    def check(self, key: str, value: Any, why: str) -> None:
        """Sets a key of `source` that the user should look at."""
        self.source.set(key, value, f"CHECK THIS: {why}")
        self.guesses.append(f"CHECK {key}: {json.dumps(value)}, as {why}")

    def add_feature(self, name: str, column: str, ops: Ops) -> str:
        """Returns its name, which is changed if it is taken."""
        name = name.replace("$", "_")
        while name in self.features.values:
            name += "_"
        self.features.set(name, ops if name == column else {"from": column, "ops": ops})
        return name

    def text(self, output_path: str) -> str:
        splits, output = Section(), Section()
        splits.set("fractions", {"train": 0.9, "eval": 0.1})
        output.set("path", output_path)
        output.set("shuffle", True, "false keeps the input order, for windows")
        job = CommentedMap(source=self.source.values, schema=self.schema.values)
        job.yaml_set_start_comment(
            "Written by `skewless init`. See docs/job-file.md and docs/ops.md."
        )
        for key, section in (("source", self.source), ("schema", self.schema)):
            job.yaml_set_comment_before_after_key(key, after="\n".join(section.comments) or None)
        if not self.why_no_splits:
            job["splits"] = splits.values
        job["features"] = self.features.values
        if self.why_no_splits:
            job.yaml_set_comment_before_after_key(
                "features", f"No `splits`, as {self.why_no_splits}."
            )
        if self.label:
            job["label"] = _on_one_line(self.label)
        job["output"] = output.values
        writer, text = YAML(), io.StringIO()
        writer.width = 1 << 20
        writer.dump(job, text)
        return text.getvalue()


def _on_one_line(value: Any) -> Any:
    """A copy in flow style. An object that is used twice would be written as an alias."""
    if isinstance(value, dict):
        value = CommentedMap({key: _on_one_line(item) for key, item in value.items()})
    elif isinstance(value, list):
        value = CommentedSeq(map(_on_one_line, value))
    elif isinstance(value, str) and (not value.isprintable() or value.startswith(("?", ":"))):
        return DoubleQuotedScalarString(value)  # in any other style, ruamel would garble it
    else:
        return value
    value.fa.set_flow_style()
    return value
