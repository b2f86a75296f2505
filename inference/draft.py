"""For `init`: a job file in the making, with its comments."""

import io
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from ..schemas.errors import one_line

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
            self.values.yaml_add_eol_comment(one_line(comment), key, column=0)


@dataclass
class Draft:
    source: Section = field(default_factory=Section)
    schema: Section = field(default_factory=Section)
    features: Section = field(default_factory=Section)
    columns: Collection[str] = ()
    split_files: dict[str, str | list[str]] | None = None
    guesses: list[str] = field(default_factory=list)
    """To print for the user."""
    label: str | None = None
    keys: list[str] = field(default_factory=list)
    why_no_splits: str | None = None

    def check(self, doubt: str) -> None:
        """Says, in the file and to the user, what the data doesn't tell of the source."""
        self.source.comments.append(f"CHECK THIS: {doubt}")
        self.guesses.append(f"CHECK: {doubt}")

    def add_feature(self, name: str, column: str, ops: Ops) -> str:
        """Returns its name, which is changed if it is taken."""
        name = self._free(name, column)
        self.features.set(name, ops if name == column else {"from": column, "ops": ops})
        return name

    def add_expression(self, name: str, text: str) -> None:
        self.features.set(self._free(name, ""), {"expr": text})

    def _free(self, name: str, column: str) -> str:
        """Another column keeps its own name."""
        name = name.replace("$", "_")
        while name in self.features.values or (name != column and name in self.columns):
            name += "_"
        return name

    def text(self, output_path: str) -> str:
        splits, output = Section(), Section()
        if self.split_files:
            splits.set("files", self.split_files)
        else:
            splits.set("fractions", {"train": 0.9, "eval": 0.1})
        output.set("path", output_path)
        output.set("shuffle", True, "false keeps the input order, for windows")
        job = CommentedMap(source=self.source.values, schema=self.schema.values)
        job.yaml_set_start_comment(
            "Written by `skewless init`. See docs/job-file.md and docs/ops.md."
        )
        for key, section in (("source", self.source), ("schema", self.schema)):
            comments = "\n".join(map(one_line, section.comments))
            job.yaml_set_comment_before_after_key(key, after=comments or None)
        if not self.why_no_splits:
            job["splits"] = splits.values
        job["features"] = self.features.values
        if self.why_no_splits:
            job.yaml_set_comment_before_after_key(
                "features", f"No `splits`, as {self.why_no_splits}."
            )
        if self.label:
            job["label"] = _on_one_line(self.label)
        if self.keys:
            job["keys"] = _on_one_line(self.keys)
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
