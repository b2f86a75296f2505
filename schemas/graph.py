"""Features as a graph of steps. Equal steps have equal keys, and are fitted and run once."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from .op import Op
from .value_type import ValueType


@dataclass(frozen=True, eq=False)
class Step:
    """A raw column (no op), or an op on earlier steps. A feature is its last step."""

    key: str
    """A hash of its op, options and inputs. The op's fitted values are kept under it."""
    type: ValueType
    columns: tuple[str, ...]
    """The raw columns that it is made from."""
    op: Op | None = None
    inputs: tuple[Step, ...] = field(default=(), repr=False)
    is_fitted: bool = False
    scans: int = 0
    """How many passes over train it takes to fit this step and those before it."""

    @classmethod
    def of_column(cls, name: str, kind: ValueType) -> Step:
        return cls(_key(name), kind, (name,))

    @classmethod
    def of_op(cls, op: Op, inputs: Sequence[Step], kind: ValueType, salt: str = "") -> Step:
        """`salt` tells apart steps that are written alike but start from other known values."""
        key = _key([op.name, op.to_json(), [step.key for step in inputs], salt])
        columns = tuple(dict.fromkeys(name for step in inputs for name in step.columns))
        is_fitted = op.summary() is not None
        scans = is_fitted + max(step.scans for step in inputs)
        return cls(key, kind, columns, op, tuple(inputs), is_fitted, scans)


def _key(description: object) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()[:16]


def walk(lasts: Iterable[Step], done: Container[str] = ()) -> list[Step]:
    """These steps and all that they depend on: each once, after its inputs. `done` are skipped."""
    ordered: dict[str, Step] = {}
    pending = [(step, False) for step in reversed(list(lasts))]
    while pending:
        step, has_inputs = pending.pop()
        if has_inputs:
            ordered[step.key] = step
        elif step.key not in ordered and step.key not in done:
            pending += [(step, True), *((given, False) for given in reversed(step.inputs))]
    return list(ordered.values())


def ops_of(*lasts: Step) -> list[tuple[Step, Op]]:
    """The steps of `walk` that are not raw columns, with their ops."""
    return [(step, step.op) for step in walk(lasts) if step.op]
