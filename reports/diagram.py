"""Lays out the flow from left to right, with a figure for each group of nodes that are linked."""

import graphlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from .flow import Flow

_SWEEPS = 3
_GAP, _PADDING, _MOST_SHARED_WIDTH, _MOST_WIDTH = 7, 2, 38, 80
"""In characters."""
_TEXTS = {"lookup": "lookup {}", "events": "events {}", "function": "preprocessing_fn"}

_Place = str | tuple[str, int]
"""A node, or the lane in which its links cross a later layer, so that none runs behind a box."""
_Neighbours = Mapping[_Place, Sequence[_Place]]


@dataclass(frozen=True)
class Box:
    kind: str
    text: str
    left: int
    width: int
    row: float


@dataclass(frozen=True)
class Link:
    start: int
    end: int
    """Both are positions among the boxes."""
    path: str
    """For SVG, in characters across and rows down."""


@dataclass(frozen=True)
class Figure:
    boxes: list[Box]
    links: list[Link]
    width: int
    rows: float
    is_narrow: bool
    """Whether it has only two layers, of the width that lines it up with the other such."""


def figures_of(flow: Flow, features: Sequence[str]) -> list[Figure]:
    """Of what feeds these features, in their order."""
    used = _reached([f"feature:{name}" for name in features], flow)
    linked = {node: list(flow.get(node, ())) for node in used}
    for node in used:
        for given in flow.get(node, ()):
            linked[given].append(node)
    widths = (len(_text(node)) + _PADDING for node in used)
    shared = max((width for width in widths if width <= _MOST_SHARED_WIDTH), default=0)
    position = {node: n for n, node in enumerate(used)}
    placed: set[str] = set()
    figures = []
    for first in (node for node in used if node not in placed):
        group = sorted(_reached([first], linked), key=position.__getitem__)
        placed.update(group)
        figures.append(_figure({node: flow.get(node, ()) for node in group}, shared))
    return figures


def _reached(starts: Sequence[str], links: Mapping[str, Sequence[str]]) -> list[str]:
    """Depth first, so that what belongs together is listed together."""
    found, pending = dict[str, None](), list(reversed(starts))
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += reversed(links.get(node, ()))
    return list(found)


def _figure(flow: Flow, shared_width: int) -> Figure:
    layer_of: dict[str, int] = {}
    for node in graphlib.TopologicalSorter(flow).static_order():
        layer_of[node] = 1 + max((layer_of[given] for given in flow[node]), default=-1)
    routes = {
        (given, node): [given, *_lanes(given, layer_of[given], layer_of[node]), node]
        for node in flow
        for given in flow[node]
    }
    layers: list[dict[_Place, None]] = [{} for _ in range(max(layer_of.values()) + 1)]
    for node in flow:
        layers[layer_of[node]][node] = None
    before: dict[_Place, list[_Place]] = {}
    after: dict[_Place, list[_Place]] = {}
    for (given, _), route in routes.items():
        for layer, (left, right) in enumerate(itertools.pairwise(route), layer_of[given] + 1):
            layers[layer][right] = None
            before.setdefault(right, []).append(left)
            after.setdefault(left, []).append(right)
    rows = _rows([list(layer) for layer in layers], before, after)
    least = shared_width if len(layers) <= 2 else 0
    longest = (max(len(_text(p)) for p in layer if isinstance(p, str)) for layer in layers)
    widths = [min(max(own + _PADDING, least), _MOST_WIDTH) for own in longest]
    lefts = list(itertools.accumulate((width + _GAP for width in widths), initial=0))
    boxes = [
        Box(node.partition(":")[0], _text(node), lefts[layer], widths[layer], rows[node])
        for node, layer in ((node, layer_of[node]) for node in flow)
    ]
    links, position = [], {node: n for n, node in enumerate(flow)}
    for (given, node), route in routes.items():
        path = _path(lefts[layer_of[given] + 1 :], [rows[place] + 0.5 for place in route])
        links.append(Link(position[given], position[node], path))
    return Figure(boxes, links, lefts[-1] - _GAP, max(rows.values()) + 1, widths == [least] * 2)


def _text(node: str) -> str:
    kind, _, name = node.partition(":")
    return _TEXTS.get(kind, "{}").format(name)


def _path(lefts: Sequence[int], heights: Sequence[float]) -> str:
    """A curve across the gap before each layer, and a straight line along each lane."""
    curves = (
        f"{left - _GAP} {start:g}C{left - _GAP / 2} {start:g} {left - _GAP / 2} {end:g} "
        f"{left} {end:g}"
        for left, (start, end) in zip(lefts, itertools.pairwise(heights), strict=False)
    )
    return "M" + "L".join(curves)


def _lanes(node: str, start: int, end: int) -> Iterator[_Place]:
    return ((node, layer) for layer in range(start + 1, end))


def _rows(
    layers: list[list[_Place]], before: _Neighbours, after: _Neighbours
) -> dict[_Place, float]:
    """Moves each place toward the middle of its neighbours, which undoes most crossings."""
    height = max(map(len, layers))
    rows = {place: float(n) for layer in layers for n, place in enumerate(layer)}
    for _ in range(_SWEEPS):
        for neighbours, order in ((before, layers[1:]), (after, layers[-2::-1])):
            for layer in order:
                wanted = {p: fmean(rows[n] for n in neighbours.get(p, [p])) for p in layer}
                layer.sort(key=wanted.__getitem__)
                rows |= zip(layer, _apart([wanted[p] for p in layer], height), strict=True)
    return rows


def _apart(wanted: Sequence[float], height: int) -> list[float]:
    """Rows near these rising ones, at least 1 apart, and inside the figure."""
    gaps = [row - n for n, row in enumerate(wanted)]
    pushed_down = itertools.accumulate(gaps, max)
    pushed_up = reversed(list(itertools.accumulate(reversed(gaps), min)))
    return [
        n + round(min(max((down + up) / 2, 0), height - len(wanted)) * 2) / 2
        for n, (down, up) in enumerate(zip(pushed_down, pushed_up, strict=True))
    ]
