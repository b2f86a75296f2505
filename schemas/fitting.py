"""What has to be fitted for a job's features, and in which pass over train."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable
from dataclasses import dataclass

from .errors import InvalidSetting, quoted
from .graph import Step, walk
from .op import Op


@dataclass(frozen=True)
class Fitting:
    """One fit. It has several steps if their op shares it, as a shared vocabulary does."""

    op: Op
    steps: tuple[Step, ...]
    scan: int | None
    """The pass that fits it, from 1. None if its op needs no rows."""


def fittings(features: Iterable[Step], function_passes: int = 1) -> dict[str, Fitting]:
    """For every op, by its steps' fit_key. Raises InvalidSetting, with a feature as the key.

    The outputs of the preprocessing_fn are there after `function_passes`.
    """
    steps = walk(features, targets=True)
    groups: dict[str, list[Step]] = {}
    for step in steps:
        groups.setdefault(step.fit_key, []).append(step)
    padded = {_padded_step(step).fit_key for step in steps if step.op and step.op.pads}
    scans = _scans(groups, function_passes)
    return {
        key: Fitting(
            _fitting_op(group[0].op, group, key in padded),
            tuple(group),
            scans[key] if group[0].is_fitted else None,
        )
        for key, group in groups.items()
        if group[0].op
    }


def _padded_step(pad: Step) -> Step:
    """The step whose values a padding step gets."""
    return next(s for s in pad.own_path()[1:] if not s.op or s.op.missing_becomes != "fill")


def _fitting_op(first: Op, group: list[Step], is_padded: bool) -> Op:
    if first.shared_fit() is None:
        return first
    try:
        return first.for_shared_fit([step.op for step in group if step.op], is_padded)
    except InvalidSetting as problem:
        raise InvalidSetting(f"{first.name}: {problem}", group[-1].feature) from None


def _scans(groups: dict[str, list[Step]], function_passes: int) -> dict[str, int]:
    """How many passes it takes before each group of steps can be evaluated."""
    needs = {
        key: {given.fit_key for step in group for given in step.fit_inputs}
        for key, group in groups.items()
    }
    scans: dict[str, int] = {}
    try:
        for key in graphlib.TopologicalSorter(needs).static_order():
            step = groups[key][0]
            earlier = (scans[other] for other in needs[key])
            scans[key] = step.is_fitted + max(
                earlier, default=function_passes * step.needs_function
            )
    except graphlib.CycleError as error:
        step = next(groups[key][-1] for key in error.args[1] if groups[key][0].key != key)
        assert step.op is not None
        raise InvalidSetting(
            f"the shared {step.op.name} {quoted(step.op.shared_fit())} would be fitted on its own "
            "results. Give this one another name.",
            step.feature,
        ) from None
    return scans
