"""Every op that is defined in or below this folder, and the ops that a manifest names."""

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from ...schemas.errors import JobError
from ...schemas.manifest import FeatureSpec, FittedOp, PluginTraits
from ...schemas.op import ImpliedOps, Op
from ...schemas.options import key_of
from .bucketize import FunctionBuckets
from .expr import Expr, FunctionOutput
from .keyed.lookup import Lookup
from .keyed.weights import Balanced, Downsampled
from .vocabulary import FunctionVocabulary

Ops = Mapping[str, type[Op]]


def ops_in(module: ModuleType) -> list[type[Op]]:
    classes = [m for m in vars(module).values() if isinstance(m, type) and issubclass(m, Op)]
    return [cls for cls in classes if "name" in vars(cls)]


@functools.cache
def built_in_ops() -> Ops:
    """By name."""
    found = pkgutil.walk_packages(importlib.import_module(__package__).__path__, f"{__package__}.")
    classes = [cls for module in found for cls in ops_in(importlib.import_module(module.name))]
    return dict(sorted({cls.name: cls for cls in classes}.items()))


def chain_ops() -> Ops:
    """Those that a chain may name."""
    return {name: cls for name, cls in built_in_ops().items() if cls.is_for_chains}


def implied_ops() -> ImpliedOps:
    return ImpliedOps(Expr, Lookup.of, FunctionOutput, Balanced, Downsampled)


def is_built_in(cls: type[Op]) -> bool:
    return cls.__module__.startswith(f"{__package__}.")


def saved_op(key: str, op: Op, fitted: Mapping[str, Any], is_aside: bool) -> FittedOp:
    """For the manifest. Of a plug-in's op, it also keeps what is needed to do without it."""
    plugin = None
    if not is_built_in(type(op)):
        # It may turn ids into other ids, so those of an op before it can't be counted after it.
        plugin = PluginTraits(op.describe(fitted), op.makes_ids or "codes", op.missing_becomes)
    return FittedOp(op.name, key, op.to_json(), dict(fitted), plugin, is_aside)


def restore(saved: FittedOp, plugins: Ops | None = None) -> Op:
    """The op that a manifest names, or a stand-in if its plug-in is not at hand."""
    cls = (plugins or {}).get(saved.op) if saved.plugin else built_in_ops()[saved.op]
    if cls is None:
        return type(saved.op, (_StandIn,), {"name": saved.op, **vars(saved.plugin)})()
    names = {key_of(field.name): field.name for field in dataclasses.fields(cls)}
    return cls(
        **{names[key]: tuple(v) if isinstance(v, list) else v for key, v in saved.options.items()}
    )


def is_made_by_ops(spec: FeatureSpec) -> bool:
    """Otherwise it is a column as it is, or an output of the preprocessing_fn."""
    return any(not isinstance(restore(op), FunctionBuckets | FunctionVocabulary) for op in spec.ops)


def last_making(spec: FeatureSpec, *ids: str) -> FittedOp | None:
    """The feature's last op that makes ids of one of these kinds."""
    return next((op for op in reversed(spec.ops) if restore(op).makes_ids in ids), None)


def id_source(spec: FeatureSpec) -> tuple[FittedOp | None, str | None]:
    """The op whose ids the feature ends with, and what they stand for."""
    op = last_making(spec, "tokens", "buckets", "codes") if spec.cardinality is not None else None
    return op, restore(op).makes_ids if op else None


def first_token_id(spec: FeatureSpec) -> int:
    """1 if the feature's vocabulary is shared, and leaves id 0 to padding."""
    source, ids = id_source(spec)
    return source.fitted.get("first_id", 0) if source and ids == "tokens" else 0


def first_id(spec: FeatureSpec) -> int:
    """1 if id 0 stands for padding, in this feature or in one that shares its vocabulary."""
    return int(spec.padded) or first_token_id(spec)


class _StandIn(Op):
    def invert(self, values: Any, fitted: Any) -> Any:
        raise JobError(
            f"{self.name} comes from a plug-in, which an output doesn't hold. To decode it, open "
            "the output with skewless.load(path, plugins=[FILE])."
        )
