"""Reads a concrete function into nodes: calls inlined, constants folded, and checks set apart."""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from ...schemas.private_apis import graph_of_function
from ..stacks.parts import BY_COLUMN, ENTRY, SPLIT, part_named
from ..values import BY_ROW
from .builder import BOOL, INT64, STRING
from .nodes import Node, Shape
from .simplify import SimpleNodes
from .tables import Entries, salt_of

_PASS_ON = {"Identity", "IdentityN", "EnsureShape", "StopGradient", "PreventGradient", "Snapshot"}
_PASS_ON |= {"CheckNumerics", "PlaceholderWithDefault"}
_CAN_FAIL = {
    "CheckNumerics": "a number is NaN or infinite",
    "StringToNumber": "a text is not a number",
    "Substr": "a text can't be cut at that position",
    **dict.fromkeys(("FloorDiv", "FloorMod"), "an int is divided by 0"),
    "Pow": "an int is raised to a negative power",
}
_NOT_SETTINGS = ("incompatible_shape_error", "Truncate")


@dataclass(frozen=True)
class Check:
    holds: Node
    """Bools, all of which must be true."""
    problem: str
    is_by_row: bool = False
    """Whether its author says that it has a bool for each row."""


class Reader:
    def __init__(self, function: Any, inputs: Mapping[str, Any]) -> None:
        """`inputs` has the spec of each, in the order of the function's arguments."""
        self.nodes = SimpleNodes()
        self.checks: list[Check] = []
        self.inputs = {
            name: Node("Input", (), _dtype(spec), _shape(spec), is_column=spec.shape.rank == 1)
            for name, spec in inputs.items()
        }
        self._handles: dict[Node, tf.Tensor] = {}
        self._fitted: set[Node] = set()
        """Constants here, which TensorFlow takes as arguments."""
        self._tables: dict[Node, tuple[Node, Node | None]] = {}
        library = function.graph.as_graph_def(add_shapes=True).library.function
        self._library = {each.signature.name: each for each in library}
        captured = map(self._captured, function.captured_inputs)
        self.outputs = self._inlined(function.graph, [*self.inputs.values(), *captured])

    def _captured(self, tensor: tf.Tensor) -> Node:
        if tensor.dtype != tf.resource:
            self._fitted.add(node := self._constant(tensor))
            return node
        self._handles[node := Node("Resource", (), STRING, ())] = tensor
        return node

    def _constant(self, tensor: Any) -> Node:
        return self.nodes.constant(tf.convert_to_tensor(tensor).numpy(), _dtype(tensor))

    def _inlined(self, graph: Any, arguments: Sequence[Node]) -> list[Node]:
        known: dict[str, Any] = {t.name: x for t, x in zip(graph.inputs, arguments, strict=True)}
        for op in graph.get_operations():
            if not (op.outputs and op.outputs[0].name in known):
                results = self._unstacked(op, [known[tensor.name] for tensor in op.inputs])
                known.update(zip((tensor.name for tensor in op.outputs), results, strict=False))
        return [known[tensor.name] for tensor in graph.outputs]

    def _unstacked(self, op: Any, inputs: list[Any]) -> Sequence[Any]:
        """In a stack, a tensor is a tuple, with the node that each column would have by itself.

        The conversion stacks them again, as a matrix, once they are simplified.
        """
        part = part_named(op.name)[1]
        if part == ENTRY and op.type == "ConcatV2":
            return [tuple(inputs[:-1])]
        if part == SPLIT:
            return inputs[0]
        if op.type == "GatherV2" and part_named(op.inputs[0].op.name)[1] == BY_COLUMN:
            return [tuple(self.nodes.constant(row, inputs[0].dtype) for row in inputs[0].value)]
        if not (width := next((len(x) for x in inputs if isinstance(x, tuple)), 0)):
            return self._results(op, inputs)
        columns = zip(*(x if isinstance(x, tuple) else [x] * width for x in inputs), strict=True)
        return list(zip(*(self._results(op, list(own)) for own in columns), strict=True))

    def _called(self, op: Any, attribute: str, arguments: Sequence[Node]) -> list[Node]:
        function = self._library[op.get_attr(attribute).name]
        shapes = [tf.TensorShape(None if x in self._handles else x.shape) for x in arguments]
        return self._inlined(graph_of_function(function, shapes), arguments)

    def _results(self, op: Any, inputs: list[Node]) -> list[Node]:
        self._note_check(op, inputs)
        if op.type in _PASS_ON or not op.outputs:
            return inputs
        if op.type in ("PartitionedCall", "StatefulPartitionedCall"):
            return self._called(op, "f", inputs)
        if op.type in ("If", "StatelessIf"):
            return self._chosen(op, *inputs)
        if op.type in ("While", "StatelessWhile"):
            return self._looped(op, inputs)
        if inputs and inputs[0] in self._handles and (read := self._from_resource(op, *inputs)):
            return [read]
        if folded := self._folded(op, inputs):
            self._fitted.update(folded if self._fitted.intersection(inputs) else ())
            return folded
        if op.type == "RealDiv" and inputs[1] not in self._fitted and _has_inverse(inputs[1]):
            # TensorFlow's optimizer does this, which changes a third of the results' last bits.
            inverse = self.nodes.constant(1 / np.asarray(inputs[1].value))
            return [
                self.nodes.make(
                    "Mul", [inputs[0], inverse], inverse.dtype, _shape(op.outputs[0]), **_attrs(op)
                )
            ]
        if len(op.outputs) == 1:
            [output] = op.outputs
            return [self.nodes.make(op.type, inputs, _dtype(output), _shape(output), **_attrs(op))]
        dtypes = list(map(_dtype, op.outputs))
        whole = self.nodes.make(op.type, inputs, dtypes[0], None, **_attrs(op), dtypes=dtypes)
        return self._items(whole, op)

    def _items(self, whole: Node, op: Any) -> list[Node]:
        return [self._item(whole, n, _dtype(x), _shape(x)) for n, x in enumerate(op.outputs)]

    def _item(self, whole: Node, index: int, dtype: np.dtype, shape: Shape) -> Node:
        return self.nodes.make("Item", [whole], dtype, shape, index=index)

    def _folded(self, op: Any, inputs: list[Node]) -> list[Node] | None:
        """Its results, if they are the same for every request. TensorFlow computes them."""
        if op.type == "Const":
            return [self.nodes.constant(tf.make_ndarray(op.get_attr("value")))]
        if op.type == "Placeholder":  # one that a copy of a graph left unused
            return None
        if op.type == "Rank" and inputs[0].rank is not None:
            return [self.nodes.constant(inputs[0].rank, np.int32)]
        is_fixed = all(x.value is not None for x in inputs) and not op.op_def.is_stateful
        if not (is_fixed and (function := getattr(tf.raw_ops, op.type, None))):
            return None
        taken = inspect.signature(function).parameters
        arguments = {name: op.get_attr(name) for name in op.node_def.attr if name in taken}
        values = iter(tf.constant(x.value, t.dtype) for x, t in zip(inputs, op.inputs, strict=True))
        with tf.init_scope(), contextlib.suppress(tf.errors.OpError, TypeError, ValueError):
            for each in op.op_def.input_arg:
                many = each.number_attr and [
                    next(values) for _ in range(op.get_attr(each.number_attr))
                ]
                arguments[each.name] = many or next(values)
            return list(map(self._constant, tf.nest.flatten(function(**arguments))))
        return None

    def _chosen(self, op: Any, test: Node, *arguments: Node) -> list[Node]:
        test = self.nodes.each("Cast", BOOL, test)
        if test.value is not None:
            return self._called(op, "then_branch" if test.value else "else_branch", arguments)
        branches, passes = {}, [self.nodes.constant(True)]
        operands = [test, *(x for x in arguments if x not in self._handles)]
        for name, attribute in (("then", "then_branch"), ("otherwise", "else_branch")):
            branches[name], checks = self._called_apart(op, attribute, arguments)
            for check in checks:  # tf.Assert is such a branch, and fails only if it is taken
                if name == "otherwise" and _whole(check.holds) is _whole(test):
                    self.checks.append(check)
                    continue
                own = {"then": passes, "otherwise": passes, name: [self.all_of(check.holds)]}
                holds = self.nodes.make("If", operands, BOOL, None, **own)
                self.checks.append(Check(self._item(holds, 0, BOOL, ()), check.problem))
        return self._items(self.nodes.make("If", operands, BOOL, None, **branches), op)

    def _looped(self, op: Any, first: list[Node]) -> list[Node]:
        """Its state is what the body changes, and whether each of the body's checks has held."""
        given = [
            x if x in self._handles else Node("State", (), x.dtype, _shape(output))
            for x, output in zip(first, op.outputs, strict=True)
        ]
        tried, _ = self._called_apart(op, "body", given)
        changed = [n for n, x in enumerate(given) if tried[n] is not x]
        given = [x if n in changed else first[n] for n, x in enumerate(given)]
        results, checks = self._called_apart(op, "body", given)
        held = [Node("State", (), BOOL, ()) for _ in checks]
        holds = (self.all_of(check.holds) for check in checks)
        still = [
            self.nodes.each("LogicalAnd", BOOL, *pair) for pair in zip(held, holds, strict=True)
        ]
        whole = self.nodes.make(
            "While",
            [*(first[n] for n in changed), *(self.nodes.constant(True) for _ in checks)],
            BOOL,
            None,
            state=[*(given[n] for n in changed), *held],
            test=self._called_apart(op, "cond", given)[0],
            body=[*(results[n] for n in changed), *still],
        )
        last = [self._item(whole, n, x.dtype, x.shape) for n, x in enumerate(whole["state"])]
        self.checks += map(Check, last[len(changed) :], (check.problem for check in checks))
        return [last[changed.index(n)] if n in changed else x for n, x in enumerate(first)]

    def _called_apart(
        self, op: Any, attribute: str, arguments: Sequence[Node]
    ) -> tuple[list[Node], list[Check]]:
        """With its checks, which count only when it runs."""
        outer, self.checks = self.checks, []
        results = self._called(op, attribute, arguments)
        inner, self.checks = self.checks, outer
        return results, inner

    def all_of(self, holds: Node) -> Node:
        flat = self.nodes.make("Reshape", [holds, self.nodes.constant([-1])], BOOL, (None,))
        return self.nodes.make("All", [flat, self.nodes.constant([0])], BOOL, (), keep_dims=False)

    def _note_check(self, op: Any, inputs: list[Node]) -> None:
        if op.type == "Assert" and not inputs[0].holds(True):
            texts = [
                np.asarray(x.value).item() for x in inputs[1:] if x.is_scalar and x.dtype == STRING
            ]
            text = next(filter(None, texts), b"").decode(errors="replace")
            self.checks.append(
                Check(_whole(inputs[0]), f"assertion failed: [{text}]", BY_ROW in op.name)
            )
        elif op.type in _CAN_FAIL and _may_fail(op.type, inputs):
            holds = self.nodes.each("Succeeds", BOOL, *inputs, of=op.type, **_attrs(op))
            self.checks.append(Check(holds, _CAN_FAIL[op.type]))

    def _from_resource(self, op: Any, resource: Node, *inputs: Node) -> Node | None:
        """Variables and tables are fixed once they are fitted, and so become constants."""
        handle, [output], nodes = self._handles[resource], op.outputs[:1], self.nodes
        with tf.init_scope():
            if op.type == "LookupTableSizeV2":
                return self._constant(tf.raw_ops.LookupTableSizeV2(table_handle=handle))
            if op.type == "LookupTableFindV2":
                return self._found(resource, op, *inputs)
            if op.type not in ("ReadVariableOp", "ResourceGather"):
                return None
            value = self._constant(tf.raw_ops.ReadVariableOp(resource=handle, dtype=output.dtype))
        if not inputs:
            return value
        operands = [value, inputs[0], nodes.constant(0)]
        shape = inputs[0].shape and (*inputs[0].shape, *(value.shape or ())[1:])
        return nodes.make("GatherV2", operands, value.dtype, shape, **_attrs(op))

    def _found(self, table: Node, op: Any, keys: Node, default: Node) -> Node:
        nodes = self.nodes
        if table not in self._tables:
            types = {"Tkeys": op.inputs[1].dtype, "Tvalues": op.outputs[0].dtype}
            exported = tf.raw_ops.LookupTableExportV2(table_handle=self._handles[table], **types)
            order = np.argsort(exported.keys.numpy())  # its own order differs in each process
            own, values = (tensor.numpy()[order] for tensor in exported)
            are_ids = values.dtype == INT64 and (values >= 0).all()
            entries = Entries(
                salt_of(len(self._tables)), own, values if are_ids else np.arange(len(own))
            )
            salt = Node("Table", (), entries.salt.dtype, (), {"entries": entries}, entries.salt)
            self._tables[table] = salt, None if are_ids else nodes.constant(values)
        salt, values = self._tables[table]
        found = result = nodes.each("Find", INT64, keys, salt)
        if values:
            result = nodes.make("Take", [found, values], values.dtype, keys.shape)
        elif default.holds(-1):
            return found
        return nodes.select(nodes.each("Less", BOOL, found, nodes.constant(0)), default, result)


def _whole(holds: Node) -> Node:
    """The bools that a scalar condition sums up, which may tell the row that fails."""
    while holds.op in ("All", "Squeeze", "Reshape") and holds.rank == 0:
        holds = holds.inputs[0]
    return holds


def _has_inverse(x: Node) -> bool:
    return x.value is not None and x.dtype.kind == "f" and bool(x.value.all())


def _may_fail(op: str, inputs: list[Node]) -> bool:
    if op in ("FloorDiv", "FloorMod", "Pow"):
        by = inputs[1]
        return by.dtype.kind == "i" and (by.value is None or not (by.value > 0).all())
    return any(x.value is None for x in inputs)


def _dtype(tensor: Any) -> np.dtype:
    """That of a handle or of a TensorArray doesn't matter."""
    dtype = tensor.dtype
    return np.dtype(dtype.as_numpy_dtype) if dtype.is_numpy_compatible else STRING


def _shape(tensor: Any) -> Shape:
    return None if tensor.shape.rank is None else tuple(tensor.shape)


def _attrs(op: Any) -> dict[str, Any]:
    names = (each.name for each in op.op_def.attr)
    return {name: op.get_attr(name) for name in names if name not in _NOT_SETTINGS}
