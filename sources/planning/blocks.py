"""Shares the planning of a large text file among tasks, a block each.

A task can't tell whether its block starts inside quotes, so it cuts from each place where the
block's first row may start. Following the cuts from the file's first part picks the right ones.
The tasks only work ahead: what none of them found is done then, so the plan is that of one pass.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...schemas.errors import DataError
from ...schemas.job import ReadSettings
from ...storage.location import Location
from ..base import Part, Planner, SourceFile
from ..common.encoding import SAMPLE_BYTES, ascii_length, exact_codec, guess_encoding
from ..common.lines import TextFile, ahead_bytes, grid_step
from ..common.records import RowRule, after_next_break
from ..spellings.evidence import Clues
from ..spellings.search import continue_search, likely_answers
from .files import Planned, plan_files, range_bytes, rule_for_blocks

_HEAD_BYTES = 1 << 18
_BEHIND_BYTES = 64
"""They show whether a line break at the start of a block is escaped."""
_GLANCE_BYTES = 1 << 14


class TextBlock(NamedTuple):
    file: SourceFile
    span: range


class _Cut(NamedTuple):
    """The part that follows a row start."""

    end: int
    lines: int
    marks: bytes


@dataclass
class BlockPlan:
    file_name: str
    rule: RowRule | None = None
    cuts: dict[int, _Cut] = field(default_factory=dict)
    clues: dict[int, dict[str, Clues]] = field(default_factory=dict)
    """Both are by the start of the part."""
    is_utf8: bool | None = None
    """By its first text that is not ASCII. None if it has none, or the file's head has."""


def plan_block(
    block: TextBlock, settings: ReadSettings, scratch: Location, heads: dict[str, Planned]
) -> BlockPlan:
    """It ignores errors. One that is truly in the file comes again when the cuts are followed.

    `heads` keeps the plan of each file's start, for its other blocks.
    """
    file, span = block
    plan = BlockPlan(file.name)
    planner = Planner(settings, range_bytes([file], settings), scratch)
    step = grid_step(file.size, planner.range_bytes)
    # What an escape character means is settled by the file's whole first range.
    head_bytes = None if settings.source.escape else min(planner.range_bytes, _HEAD_BYTES)
    with contextlib.suppress(DataError):
        if (head := heads.get(file.name)) is None:
            [head] = plan_files([file], settings, scratch, part_bytes=head_bytes, most_bytes=0)
            heads[file.name] = head
        if not (head.parts and (rule := rule_for_blocks(head.parts[0]))):
            return plan
        origin = max(span.start - _BEHIND_BYTES, 0)
        data = file.location.read(origin, span.stop + ahead_bytes(step) + 1)
        if "encoding" not in head.detected and not data.isascii():
            plan.is_utf8 = _is_utf8(file, origin + ascii_length(data, is_start=False))
        plan.rule = rule
        stop = span.stop if span.stop < file.size else math.inf  # the file may have grown
        for start in _possible_row_starts(data, span.start - origin, rule):
            position = origin + start
            cuts = _cuts(replace(head.parts[0], start=position), rule, planner, data[start:])
            with contextlib.suppress(DataError):
                while position < stop and position not in plan.cuts:
                    if (cut := next(cuts, None)) is None:
                        break
                    plan.cuts[position] = cut
                    position = cut.end
        parts = [
            replace(head.parts[0], start=start, end=cut.end, marks=cut.marks)
            for start, cut in plan.cuts.items()
        ]
        found = likely_answers(head.evidence, parts, settings)
        plan.clues = dict(zip(plan.cuts, found, strict=True))
    return plan


def with_blocks(
    results: Iterable[list[Planned] | BlockPlan], settings: ReadSettings, copies: Location
) -> list[Planned]:
    """The whole plan of each file, in order."""
    planned: list[Planned] = []
    blocks: dict[str, list[BlockPlan]] = defaultdict(list)
    for result in results:
        if isinstance(result, BlockPlan):
            blocks[result.file_name].append(result)
        else:
            planned += result
    for number, file in enumerate(planned):
        if file.next_line:
            scratch = copies.parent / f"{copies.name}-{number}"
            planned[number] = _completed(file, blocks[file.file.name], settings, scratch)
    return planned


def _completed(
    planned: Planned, blocks: list[BlockPlan], settings: ReadSettings, scratch: Location
) -> Planned:
    last = planned.parts[-1]
    rule = rule_for_blocks(last)
    assert rule and planned.next_line
    is_utf8 = next((block.is_utf8 for block in blocks if block.is_utf8 is not None), True)
    is_transcoded = not (is_utf8 or "encoding" in planned.detected)
    if is_transcoded or any(block.rule != rule for block in blocks):
        return plan_files([planned.file], settings, scratch)[0]
    cuts = {start: cut for block in blocks for start, cut in block.cuts.items()}
    clues = {start: found for block in blocks for start, found in block.clues.items()}
    planner = Planner(settings, range_bytes([planned.file], settings), scratch)
    rest = replace(last, start=last.end, first_line=planned.next_line)
    parts = []
    while cut := cuts.get(rest.start) or next(_cuts(rest, rule, planner), None):
        parts.append(replace(rest, end=cut.end, marks=cut.marks))
        rest = replace(rest, start=cut.end, first_line=rest.first_line + cut.lines)
    continue_search(planned.evidence, ((p, clues.get(p.start, {})) for p in parts), settings)
    detected = planned.detected | {"encoding": "utf-8"}
    return replace(planned, parts=planned.parts + parts, detected=detected, next_line=None)


def _cuts(rest: Part, rule: RowRule, planner: Planner, loaded: bytes = b"") -> Iterator[_Cut]:
    text = TextFile(rest.file, planner, rest.file.format, rest, loaded)
    for part in text.parts(rule):
        yield _Cut(part.end, text.line - part.first_line, part.marks)


def _possible_row_starts(data: bytes, position: int, rule: RowRule) -> Iterator[int]:
    """The first at or after `position`, for each state that the next line may start in."""
    if not (line := after_next_break(rule.without_escaped_breaks(data), position)):
        return
    with contextlib.suppress(DataError):  # which is how a glance rules most wrong states out
        rule.first_end(data[line : line + _GLANCE_BYTES], 1, False, str)
        yield line
    for opening in rule.openings()[1:]:
        if (quote := data.find(opening[:1], line)) < 0:
            continue
        start = max(data.rfind(b"\n", line, quote) + 1, line)
        with contextlib.suppress(DataError):
            windows = (opening + data[start:end] for end in (quote + _GLANCE_BYTES, None))
            if end := next(filter(None, (rule.first_end(w, 1, False, str) for w in windows)), 0):
                yield start + end - len(opening)


def _is_utf8(file: SourceFile, first: int) -> bool:
    """`first` is a byte that is not ASCII. The sample is the one that a single pass takes."""
    try:
        name, _ = guess_encoding(file.location.read(first, first + SAMPLE_BYTES + 1), "")
    except DataError:
        return False
    return exact_codec(name, b"")[0] == "utf-8"
