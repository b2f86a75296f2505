"""Evaluates a job's steps on tensors, and traces and saves the graph of its features."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import pyarrow as pa

from ..columns.arrays import arrow_type
from ..schemas.errors import InvalidSetting, JobError, quoted
from ..schemas.graph import FOLDS, OUTPUT, Step, check_width, ops_of, walk
from ..schemas.history.windows import has_history, kind_of, table_of
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import ColumnSpec, EventSpec, FeatureSpec
from ..schemas.op import Extent
from ..schemas.value_type import ValueType
from .fitted import FittedSteps
from .history.timeline import Timeline
from .images import SIZE_SUFFIX, pixel_bytes
from .ops.common.token_tallies import Tally, add_tallies, is_tallied, tally
from .ops.registry import is_built_in, saved_op
from .raw import cleaned, raw_signature, raw_tensors
from .saved import SavedTransform
from .stacks.stack import Stack, stacks_of
from .user_code.plugins import checked_apply, refuse_python_calls
from .values import ImagePlan, Values, from_output, from_raw

_NO_COLUMNS: Mapping[str, ColumnSpec] = MappingProxyType({})


class Evaluation:
    """Runs steps on one batch of raw tensors, eagerly or in a graph."""

    def __init__(self, raw: Mapping[str, Tensor], fitted: FittedSteps) -> None:
        self.raw = raw
        self.fitted = fitted
        self._values: dict[str, Values] = {}
        self._timelines: dict[str, Timeline] = {}
        self._tallies: dict[str, Tally] = {}

    def tallies(self, last: Step) -> dict[Step, Tally]:
        """Of each vocabulary in a feature. Only an export reads them, so only a graph has any."""
        steps = [] if tf.executing_eagerly() else list(filter(is_tallied, walk([last])))
        for step in (step for step in steps if step.key not in self._tallies):
            self._tallies[step.key] = tally(step, self.values, self.fitted[step.fit_key])
        return {step: self._tallies[step.key] for step in steps}

    def values(self, last: Step) -> Values:
        return self.windowed(last).as_lists()

    def timeline(self, table: EventSpec) -> Timeline:
        if table.name not in self._timelines:
            self._timelines[table.name] = Timeline(table, self.raw)
        return self._timelines[table.name]

    def windowed(self, last: Step) -> Values:
        """Each step is evaluated once, however many others use it. Events stay in `windows`."""
        for step in walk([last], done=self._values):
            self._values[step.key] = dataclasses.replace(
                self._evaluate(step),
                rounded=self._is_rounded(step),
                is_bytes=step.type.base == "bytes",
            )
        return self._values[last.key]

    def _is_rounded(self, step: Step) -> bool:
        """A list that no column gives is a lookup's, which holds those as float32."""
        dtypes = {self.raw[source].dtype for source in step.sources if source in self.raw}
        is_of_lookup = step.type.depth and tf.float64 not in dtypes and not has_history(step)
        return tf.float32 in dtypes or bool(is_of_lookup)

    def _evaluate(self, step: Step) -> Values:
        if step.op is None:
            if (source := step.sources[0]) == FOLDS:
                return Values(self.raw.get(FOLDS))  # only train's rows have one
            if step.events:
                column = source.removeprefix(step.events.input_name(""))
                return self.timeline(step.events).column(column)
            if step.stands_for:
                return self._handed_back(step.stands_for, self.raw[source])
            read = from_output if step.needs_function else from_raw
            return read(self.raw[source], step.type)
        first, *others = (self._values[given.key] for given in step.inputs)
        others = [other.as_lists() for other in others if other.flat is not None]
        windows = None if step.op.takes_windows else first.windows
        if windows and step.is_windowed and windows.offsets is None:
            all_events = tf.stack([0, tf.size(first.flat, tf.int64)])
            first = dataclasses.replace(first, splits=(all_events,), windows=None)
        elif windows:
            first, windows = first.as_lists(), None
        for given, values in zip(step.inputs, (first, *others), strict=False):
            check_takes(step, given, values)
        x, fitted = (
            dataclasses.replace(first, other_inputs=tuple(others)),
            self.fitted[step.fit_key],
        )
        if is_built_in(type(step.op)):
            result = step.op.apply(x, fitted)
        else:
            result = checked_apply(step.op, x, fitted, step.type)
        return dataclasses.replace(result, splits=(), windows=windows) if windows else result

    def _handed_back(self, step: Step, raw: Tensor) -> Values:
        """A window value, from its column. Its form is that which it has for no rows."""

        def of_no_rows() -> Values:
            table = table_of(step)
            schema = table.input_schema | {table.row_time: ValueType("timestamp")}
            empty = {name: pa.array([], arrow_type(kind)) for name, kind in schema.items()}
            with tf.init_scope():
                return Evaluation(raw_tensors(empty, schema), self.fitted).values(step)

        form, x = self.fitted[step.key].once("form", of_no_rows), from_raw(raw, kind_of(step))
        if form.flat.shape.rank == 2:
            x = Values(tf.reshape(x.flat, [-1, form.flat.shape[1]]))
        missing = None if form.missing is None else x.missing
        return dataclasses.replace(form, flat=x.flat, missing=missing, splits=x.splits)


def check_takes(step: Step, given: Step, values: Values) -> None:
    """Only the data tells how many ids there are, and whether a target's encoding is a vector."""
    if step.op and step.width_limit and values.cardinality and given is step.inputs[0]:
        extents = [Extent(ids=values.cardinality), *(s.extent for s in step.fit_inputs[1:])]
        refuse_if_too_wide({step.feature: step.op.least_extent(extents).width}, step.width_limit)
    if not (step.op and given.op) or given.type.vector or given.type.final:
        return
    if values.flat.shape.rank == 2 and not step.op.takes_vectors:
        raise JobError(
            f"Feature {quoted(step.feature)}: {step.op.name} can't follow {given.op.name}, which "
            f"gives a vector of {values.flat.shape[1]} numbers on this data. Remove {step.op.name}."
        )


def refuse_if_too_wide(widths: Mapping[str, int], limit: int) -> None:
    """For widths that the job file alone doesn't tell, so that no line of it is named."""
    try:
        check_width(widths, limit)
    except InvalidSetting as problem:
        raise JobError(str(problem)[0].upper() + str(problem)[1:]) from None


def function_outputs(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those of the preprocessing_fn, under the names by which an Evaluation finds them."""
    return {OUTPUT + name: tensor for name, tensor in outputs.items()}


class _Made(NamedTuple):
    """Of one feature. An image of mixed sizes has two outputs."""

    outputs: dict[str, Tensor]
    spec: FeatureSpec
    tallies: dict[Step, Tally]


class Features:
    """The function from raw columns to features. Calling it also fills in `specs` and `images`."""

    def __init__(
        self,
        features: Mapping[str, Step],
        fitted: FittedSteps,
        keys: Collection[str],
        labels: Collection[str] = (),
    ) -> None:
        """`labels` has the weight too. No request has those columns, so they are in no stack."""
        self._features = features
        self._keys = keys
        unstacked = {*keys, *labels}
        self._inputs = {name: last for name, last in features.items() if name not in unstacked}
        self.fitted = fitted
        self.specs: dict[str, FeatureSpec] = {}
        self.images: dict[str, ImagePlan] = {}

    def __call__(
        self, raw: Mapping[str, Tensor], columns: Mapping[str, ColumnSpec] = _NO_COLUMNS
    ) -> dict[str, Tensor]:
        """It first cleans the `columns`, as a reader would."""
        made: dict[str, _Made] = {}
        for stack in stacks_of(self._inputs, raw, columns, self.fitted):
            made |= self._of_stack(stack)
        alone = {name: last for name, last in self._features.items() if name not in made}
        read = {column for last in alone.values() for column in last.columns}
        clean = cleaned({n: raw[n] for n in columns if n in read and n in raw}, columns)
        evaluation = Evaluation({**raw, **clean}, self.fitted)
        made |= {name: self._of_one(name, last, evaluation) for name, last in alone.items()}
        self.specs = {name: made[name].spec for name in self._features}
        if plugins := {op.op for spec in self.specs.values() for op in spec.ops if op.plugin}:
            refuse_python_calls(plugins)
        add_tallies({name: own.tallies for name, own in made.items()})
        return {key: tensor for own in made.values() for key, tensor in own.outputs.items()}

    def _of_stack(self, stack: Stack) -> dict[str, _Made]:
        evaluation = Evaluation(stack.raw, stack.fitted)
        values = evaluation.values(stack.first)
        outputs = stack.parts(values.finished())
        # Only a stack's last op can be a vocabulary.
        if of_all := evaluation.tallies(stack.first).get(stack.first):
            given, unseen = map(stack.parts, of_all)
        counts = values.cardinalities or itertools.repeat(values.cardinality)
        made = {}
        for (name, last), count in zip(stack.features.items(), counts, strict=False):
            own = dataclasses.replace(values, cardinality=count)
            made[name] = _Made(
                {name: outputs[name]},
                self._spec(last, own, outputs[name].dtype.name),
                {last: (given[name], unseen[name])} if of_all else {},
            )
        return made

    def _of_one(self, name: str, last: Step, evaluation: Evaluation) -> _Made:
        values = evaluation.values(last)
        if values.image is None:
            outputs = {name: values.finished()}
        else:
            self.images[name] = values.image
            pixels, sizes = pixel_bytes(values.flat, values.image)
            outputs = {name: pixels} | ({} if values.image.size else {name + SIZE_SUFFIX: sizes})
        spec = self._spec(last, values, outputs[name].dtype.name)
        if name in self._keys:
            spec = dataclasses.replace(spec, optional=last.type.optional)
        return _Made(outputs, spec, evaluation.tallies(last))

    def _spec(self, last: Step, values: Values, dtype: Any) -> FeatureSpec:
        layout: Any = ("dense", "list", "ragged")[len(values.splits)]
        shape = (None,) * len(values.splits) + tuple(values.flat.shape[1:])
        if values.image is not None:
            layout, dtype, shape = "image", "float32", (*(values.image.size or (None, None)), 3)
        own = {step.key for step in last.own_path()}
        ops = tuple(
            saved_op(step.key, op, self.fitted[step.fit_key], step.key not in own)
            for step, op in ops_of(last)
        )
        is_utf8 = dtype == "string" and last.keeps_text and not any(op.plugin for op in ops)
        spec = FeatureSpec(
            dtype, shape, layout, last.columns, values.cardinality, values.padded, ops, is_utf8
        )
        return dataclasses.replace(spec, ordering=last.ordering_columns)


def traced(function: Callable[..., Any], schema: Mapping[str, ValueType]) -> Any:
    """The concrete function from these raw columns."""

    def transform_fn(inputs: dict[str, Tensor]) -> Any:
        return function(inputs)

    return tf.function(transform_fn, autograph=False).get_concrete_function(raw_signature(schema))


def save_traced(
    functions: Mapping[str, Any], tables: list[Any], inner: SavedTransform | None, folder: str
) -> None:
    """As `SavedTransform` and tf.Transform load it. `inner` is the preprocessing_fn's graph."""
    module = tf.Module()
    module.tables = tables
    for name, function in functions.items():
        setattr(module, name, function)
    module.inner = [inner.module] if inner else []
    try:
        tf.saved_model.save(module, folder)
    except AssertionError as error:
        if "untracked" not in str(error):
            raise
        raise JobError(
            "A plug-in's `apply` makes a lookup table or a variable of its own, which can't be "
            "saved. Make the table with fitted.table."
        ) from error
