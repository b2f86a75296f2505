"""Every op that is defined in this folder, and the ops that a manifest names."""

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Iterable, Mapping
from types import ModuleType

from ...schemas.manifest import FeatureSpec, FittedOp
from ...schemas.op import Op
from ...schemas.options import key_of

Ops = Mapping[str, type[Op]]


def ops_in(modules: Iterable[ModuleType]) -> dict[str, type[Op]]:
    """By their names in a job file."""
    members = [member for module in modules for member in vars(module).values()]
    classes = [m for m in members if isinstance(m, type) and issubclass(m, Op)]
    return dict(sorted({cls.name: cls for cls in classes if "name" in vars(cls)}.items()))


@functools.cache
def built_in_ops() -> Ops:
    found = pkgutil.iter_modules(importlib.import_module(__package__).__path__, f"{__package__}.")
    return ops_in(importlib.import_module(module.name) for module in found)


def restore(saved: FittedOp) -> Op:
    cls = built_in_ops()[saved.op]
    names = {key_of(field.name): field.name for field in dataclasses.fields(cls)}
    return cls(
        **{names[key]: tuple(v) if isinstance(v, list) else v for key, v in saved.options.items()}
    )


def last_making(spec: FeatureSpec, *ids: str) -> FittedOp | None:
    """The feature's last op that makes ids of one of these kinds."""
    return next((op for op in reversed(spec.ops) if restore(op).makes_ids in ids), None)


def id_source(spec: FeatureSpec) -> tuple[FittedOp | None, str | None]:
    """The op whose ids the feature ends with, and what they stand for."""
    op = last_making(spec, "tokens", "buckets", "codes") if spec.cardinality is not None else None
    return op, restore(op).makes_ids if op else None
