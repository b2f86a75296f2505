"""From a concrete function to an ONNX model, by the table of rules."""

import collections
import functools
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from . import list_rules  # noqa: F401 - it adds to RULES
from .builder import BOOL, NoRule, Tensor, build, concat, cond, constant, loop, op
from .nodes import ELEMENTWISE, Node, reached
from .reading import Check, Reader
from .rules import RULES, Rule
from .simplify import column_in
from .tables import Tables
from .text import rules  # noqa: F401 - and so does this
from .workarounds import gather

ROWS = "rows"


@dataclass(frozen=True)
class Converted:
    model: onnx.ModelProto
    checks: list[str]
    """What the function's own checks find wrong with a row."""


class Unconvertible(Exception):
    def __init__(self, outputs: list[str], reason: str) -> None:
        super().__init__(reason)
        self.outputs = outputs
        """Those that need the node."""
        self.reason = reason
        """What ONNX lacks, as in "the op Unique"."""


def convert(function: Any, valid: str = "valid") -> Converted:
    """The function takes a dict of dense tensors, a row each along the first axis, and gives one.

    ONNX can't fail a request. Where TensorFlow would, the function's output `valid` is made false:
    for the row, or for all of them if the check doesn't tell which.
    """
    (specs,), _ = function.structured_input_signature
    reader = Reader(function, dict(sorted(specs.items())))
    outputs = dict(zip(sorted(function.structured_outputs), reader.outputs, strict=True))
    checks = list(dict.fromkeys(reader.checks))
    if checks:
        if valid not in outputs:
            raise Unconvertible([], f"a check, that {checks[0].problem}")
        outputs[valid] = _with_checks(outputs[valid], checks, reader)

    def body(given: dict[str, Tensor]) -> dict[str, tuple[Tensor, Any]]:
        writer = _Writer(outputs, {node: given[name] for name, node in reader.inputs.items()})
        tensors = writer.written(list(outputs.values()), stacks=True)
        shapes = (_shape(function.structured_outputs[name]) for name in outputs)
        return dict(zip(outputs, zip(tensors, shapes, strict=True), strict=True))

    inputs = {name: (reader.inputs[name].dtype, _shape(spec)) for name, spec in specs.items()}
    return Converted(build(inputs, body), list(dict.fromkeys(c.problem for c in checks)))


def _shape(tensor: Any) -> Any:
    return None if tensor.shape.rank is None else [ROWS, *tensor.shape[1:]][: tensor.shape.rank]


def _with_checks(valid: Node, checks: list[Check], reader: Reader) -> Node:
    tests = (column_in(check.holds) or check.holds for check in checks)
    by_row = (
        holds if holds.is_column or check.is_by_row else reader.all_of(holds)
        for holds, check in zip(tests, checks, strict=True)
    )
    return functools.reduce(functools.partial(reader.nodes.each, "LogicalAnd", BOOL), by_row, valid)


class _Writer:
    """Columns that go through the same ops become the rows of one matrix, and share their nodes."""

    def __init__(self, outputs: Mapping[str, Node], inputs: dict[Node, Tensor]) -> None:
        self._outputs = outputs
        self._known: MutableMapping[Node, Any] = inputs
        self._rows: dict[Node, tuple[tuple[Node, ...], int]] = {}
        self._matrices: dict[tuple[Node, ...], Tensor] = {}
        self._rules: dict[str, Rule] = RULES | {
            "Find": self._find,
            "If": self._if,
            "While": self._while,
        }

    def written(self, wanted: Sequence[Node], stacks: bool) -> list[Tensor]:
        nodes = reached(wanted, collections.ChainMap(self._known, self._rows))
        for group in _alike(nodes) if stacks else ((node,) for node in nodes):
            try:
                self._write(group)
            except NoRule as lacked:
                needs = (n for n, x in self._outputs.items() if group[0] in reached([x], deep=True))
                raise Unconvertible(list(needs), str(lacked)) from None
        return list(map(self._tensor, wanted))

    def _write(self, group: tuple[Node, ...]) -> None:
        node = group[0]
        if node.value is not None:
            self._known[node] = constant(node.value)
        elif node.op not in self._rules:
            raise NoRule(f"the op {node.op}")
        elif len(group) > 1:
            inputs = map(self._matrix, zip(*(member.inputs for member in group), strict=True))
            self._matrices[group] = self._rules[node.op](node, *inputs)
            self._rows |= {member: (group, row) for row, member in enumerate(group)}
        elif node.op == "Pack" and all(x.is_column for x in node.inputs):
            matrix = self._stacked(node.inputs)
            self._known[node] = op("Transpose", matrix) if node["axis"] in (1, -1) else matrix
        else:
            self._known[node] = self._rules[node.op](node, *map(self._tensor, node.inputs))

    def _tensor(self, node: Node) -> Any:
        if node not in self._known:
            group, row = self._rows[node]
            self._known[node] = gather(self._matrices[group], row)
        return self._known[node]

    def _matrix(self, nodes: tuple[Node, ...]) -> Tensor:
        if nodes[0].value is None:
            if nodes not in self._matrices:
                self._matrices[nodes] = self._stacked(nodes)
            return self._matrices[nodes]
        if len(set(nodes)) == 1:
            return self._known[nodes[0]]
        return constant(np.stack([node.value for node in nodes])[:, None])  # type: ignore[misc]

    def _stacked(self, columns: tuple[Node, ...]) -> Tensor:
        """It takes whole matrices where it can, and then picks the rows from those."""
        groups = dict.fromkeys(self._rows[x][0] if x in self._rows else (x,) for x in columns)
        members = [member for group in groups for member in group]
        parts = [
            self._matrices[group].flat() if len(group) > 1 else self._tensor(group[0])
            for group in groups
        ]
        matrix = concat(*parts).reshaped([len(members), -1])
        if len(groups) == 1 and len(members) > 1:
            matrix = self._matrices[tuple(members)]
        rows = {member: row for row, member in enumerate(members)}
        return matrix if tuple(members) == columns else gather(matrix, [rows[x] for x in columns])

    @functools.cached_property
    def _tables(self) -> Tables:
        nodes = reached(self._outputs.values(), deep=True)
        return Tables([node["entries"] for node in nodes if node.op == "Table"])

    def _find(self, node: Node, keys: Tensor, salt: Tensor) -> Tensor:
        return self._tables.find(keys, salt)

    def _if(self, node: Node, test: Tensor, *_: Tensor) -> list[Tensor]:
        return cond(
            test, lambda: self._inside(node["then"]), lambda: self._inside(node["otherwise"])
        )

    def _while(self, node: Node, *first: Tensor) -> list[Tensor]:
        def given(part: str, state: Sequence[Tensor]) -> list[Tensor]:
            return self._inside(node[part], dict(zip(node["state"], state, strict=True)))

        def step(_: Tensor, *state: Tensor) -> list[Tensor]:
            following = given("body", state)
            return [*given("test", following), *following]

        return loop(given("test", first)[0], first, step)

    def _inside(self, wanted: Sequence[Node], state: Any = ()) -> list[Tensor]:
        """What a branch or a loop computes can't be used outside it."""
        outer, self._known = self._known, collections.ChainMap(dict(state), self._known)
        try:
            return self.written(wanted, stacks=False)
        finally:
            self._known = outer


def _alike(nodes: list[Node]) -> list[tuple[Node, ...]]:
    """Groups of nodes that have had the same ops so far, in an order that can be written."""
    places: dict[Node, tuple[int, int]] = {}
    groups: dict[tuple[int, int], list[Node]] = {}
    kinds: dict[Any, int] = {}

    def kind_of(x: Node) -> Any:
        return places[x] if x.value is None and x in places else (x.dtype, x.shape)

    for node in nodes:
        stacks = node.is_column and (node.op in ELEMENTWISE or node.op == "Count")
        stacks &= "Substr" not in (node.op, node.attrs.get("of"))  # whose rule reads its constants
        kind = (node.kind, *map(kind_of, node.inputs)) if stacks else node
        depth = 1 + max((places[x][0] for x in node.inputs if x in places), default=0)
        places[node] = depth, kinds.setdefault(kind, len(kinds))
        groups.setdefault(places[node], []).append(node)
    return [tuple(groups[place]) for place in sorted(groups)]
