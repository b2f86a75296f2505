"""What one trace of a preprocessing_fn tells of its analyzers, before any data is read."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...schemas.errors import JobError, quoted
from ...schemas.lazy import Tensor, tf
from ..raw import flat_values
from ..saved import calls_python, columns_by_op
from .analyzer import Analyzer, InputCheck, VocabularyFile
from .tft_internals import TracedAnalyzer, analyzers_in, id_ranges

_VALUES_INPUT = {"Identity": 0, "Reshape": 0, "Squeeze": 0, "ExpandDims": 0, "SparseToDense": 2}
"""Ops that only move values, and the input that has them."""
_HASHES = ("StringToHashBucket", "SparseCross", "RaggedCross", "Fingerprint")
_TELLING_LITTLE = ("Shape", "Size", "Rank", "Equal", "NotEqual", "StringLength", "Assert")
INPUT_CHECK = "$check"
"""After an analyzer's key, for its InputCheck."""


def components(value: Any) -> list[Tensor]:
    return tf.nest.flatten(value, expand_composites=True)


class Dependencies:
    """By op, the raw columns that it is computed from."""

    def __init__(self, graph: Any, inputs: Mapping[str, Any]) -> None:
        self._names = list(inputs)
        owners = {tensor.op: name for name, value in inputs.items() for tensor in components(value)}
        self._by_op = columns_by_op(graph, owners)
        self._values = {name: flat_values(value) for name, value in inputs.items()}

    def columns(self, value: Any) -> tuple[str, ...]:
        """For a tensor of any kind, or a list of them. They come in the order of the inputs."""
        found = {name for tensor in components(value) for name in self._by_op[tensor.op]}
        return tuple(name for name in self._names if name in found)

    def hashed_and_shown(self, results: Any) -> tuple[set[str], set[str]]:
        """The columns whose values go into a hash, and those whose values reach these tensors."""
        hashed, shown, ends = set(), set(), {tensor.ref() for tensor in components(results)}
        for name, values in self._values.items():
            reached = {values.ref()}
            for tensor in (pending := [values]):
                for op in (op for op in tensor.consumers() if op.type not in _TELLING_LITTLE):
                    texts = [result for result in op.outputs if result.dtype == tf.string]
                    if op.type.startswith(_HASHES) and not texts:
                        hashed.add(name)
                        continue
                    # Beside text, an op's other results only say where its items lie.
                    pending += (new := [x for x in texts or op.outputs if x.ref() not in reached])
                    reached.update(x.ref() for x in new)
            if not ends.isdisjoint(reached):
                shown.add(name)
        return hashed, shown


def parents(op: Any) -> list[Any]:
    """The ops that must run before it."""
    return [*(tensor.op for tensor in op.inputs), *op.control_inputs]


def ancestors(tensors: Iterable[Tensor], scope: str = "") -> Iterator[Any]:
    """The ops that these need, nearest first. It goes no further than the name scope does."""
    found = dict.fromkeys(tensor.op for tensor in tensors)
    pending = list(found)
    for op in pending:
        if op.name.startswith(scope):
            yield op
            pending += (
                new := [other for other in dict.fromkeys(parents(op)) if other not in found]
            )
            found |= dict.fromkeys(new)


def before_rounding(tensor: Tensor) -> list[Tensor]:
    """The ints that these are, or that they were cast from to float32; if there are any."""
    while tensor.op.type in _VALUES_INPUT:
        tensor = tensor.op.inputs[_VALUES_INPUT[tensor.op.type]]
    if tensor.op.type == "Cast" and tensor.dtype == tf.float32:
        tensor = tensor.op.inputs[0]
    return [tensor] if tensor.dtype.is_integer else []


@dataclass(frozen=True)
class Result:
    """Where the value of one of the graph's stand-ins comes from."""

    analyzer: str
    key: str
    dtype: str


@dataclass(frozen=True)
class Ids:
    """What an output's ids stand for: a vocabulary's tokens, or else buckets."""

    result: Result | None
    """The vocabulary, or the boundaries, if an analyzer gave them as they are."""
    file: VocabularyFile | None = None
    default: int | None = None
    """The id of an unseen token, if there are no OOV buckets."""


@dataclass
class Survey:
    analyzers: dict[str, Analyzer[Any]] = field(default_factory=dict)
    """By key, those for our own scans. With `uses_beam`, only the first pass's input checks."""
    results: dict[str, Result] = field(default_factory=dict)
    """By the name of the stand-in."""
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For every analyzer, by key. Another trace must find the same."""
    files: dict[str, VocabularyFile] = field(default_factory=dict)
    """By the analyzer's key."""
    ids: dict[str, Ids] = field(default_factory=dict)
    """By output."""
    uses_beam: bool = False
    beam_note: str | None = None
    """Why it does, unless the job asks for that."""
    warnings: list[str] = field(default_factory=list)
    hashed: set[str] = field(default_factory=set)
    shown: set[str] = field(default_factory=set)
    """The columns that go into a hash; and those that reach an output or an analyzer without."""

    @property
    def phases(self) -> int:
        """After this many passes, the function's graph can be saved."""
        return max((analyzer.phase for analyzer in self.analyzers.values()), default=1)

    def in_phase(self, phase: int) -> dict[str, Analyzer[Any]]:
        return {key: each for key, each in self.analyzers.items() if each.phase == phase}

    def column_uses(self) -> dict[str, set[str]]:
        """For the report: whether an analyzer takes a column for a category or for an amount."""
        uses: dict[str, set[str]] = {}
        for key, columns in self.columns.items():
            if len(columns) == 1:
                uses.setdefault(columns[0], set()).add(
                    "category" if key in self.files else "amount"
                )
        return uses


def survey(
    graph: Any, dependencies: Dependencies, outputs: Mapping[str, Any], wants_beam: bool
) -> Survey:
    traced = analyzers_in(graph)
    calls = {each.key: each.call(dependencies.columns(each.inputs)) for each in traced}
    others = {
        f"{calls[each.key]}{each.unsupported}": None
        for each in traced
        if each.unsupported is not None
    }
    found = Survey(uses_beam=wants_beam or bool(others))
    if others and not wants_beam:
        found.beam_note = (
            f"{' and '.join(others)} can't run in skewless's own scan, so all of the function's "
            "analyzers run through tft_beam.AnalyzeDataset, which is several times slower."
        )
    if calls_python(graph.as_graph_def()):
        found.warnings.append(
            "The function calls Python, as tft.apply_pyfunc does, and no saved graph can hold "
            "that: only this process can verify or serve it. Write that step in TensorFlow ops."
        )
    phases = _phases(graph, traced)
    for each in traced:
        key, call, phase = each.key, calls[each.key], phases[each.key]
        found.columns[key] = call.columns
        found.results |= {t.name: Result(key, name, t.dtype.name) for t, name in each.results}
        if each.file:
            found.files[key] = _with_own_name(each.file, key, str(call), found)
        if not found.uses_beam:
            found.analyzers[key] = each.column_wise(call, phase, found.files.get(key))
        if (phase == 1 or not found.uses_beam) and (seen := checked_inputs(each, dependencies)):
            has_positions = seen[0].shape.rank and seen[0].shape[1:].is_fully_defined()
            is_elementwise = bool(each.is_elementwise and has_positions)
            found.analyzers[key + INPUT_CHECK] = InputCheck(
                call, phase, is_elementwise, each.measures_spread
            )
    results = [list(outputs.values()), [list(each.inputs) for each in traced]]
    found.hashed, found.shown = dependencies.hashed_and_shown(results)
    ranges = id_ranges(graph)
    for name, output in outputs.items():
        if (op := flat_values(output).op) in ranges and (ids := _ids(op, ranges[op][0], found)):
            found.ids[name] = ids
    return found


def _phases(graph: Any, traced: Sequence[TracedAnalyzer]) -> dict[str, int]:
    """An analyzer runs in the pass after the last one whose results its input needs."""
    owners = {tensor.op: each for each in traced for tensor, _ in each.results}
    needs = {
        op: [tensor.op for tensor in owners[op].inputs] if op in owners else parents(op)
        for op in graph.get_operations()
    }
    passes_before: dict[Any, int] = {}
    for op in graphlib.TopologicalSorter(needs).static_order():
        passes = max((passes_before[other] for other in needs[op]), default=0)
        passes_before[op] = passes + (op in owners)
    return {each.key: passes_before[each.results[0][0].op] for each in traced}


def _with_own_name(file: VocabularyFile, key: str, call: str, found: Survey) -> VocabularyFile:
    """tf.Transform would write two vocabularies to one file, and give both the ids of one."""
    names = {other.name: other_key for other_key, other in found.files.items()}
    if file.name not in names:
        return file
    clash = f"{call} has the file name {quoted(file.name)}, as an earlier vocabulary does."
    if not found.uses_beam:
        renamed = replace(file, name=f"{len(names)}.{file.name}")
        found.warnings.append(
            f"{clash} It is saved as {quoted(renamed.name)}. Give it another vocab_filename."
        )
        return renamed
    if found.columns[names[file.name]] != found.columns[key]:
        raise JobError(f"{clash} One would replace the other. Give it another vocab_filename.")
    return file


def checked_inputs(analyzer: TracedAnalyzer, dependencies: Dependencies) -> list[Tensor]:
    """The numbers that an analyzer was called with; then the ints that they round, if they do."""
    if not analyzer.takes_numbers:
        return []
    scope = analyzer.scope

    def enters(tensor: Tensor) -> bool:
        return not tensor.name.startswith(scope) and bool(dependencies.columns(tensor))

    candidates = [x for x in analyzer.inputs if x.dtype != tf.string and enters(x)]
    for op in ancestors(analyzer.inputs, scope):
        # Other ints that enter are a sparse tensor's indices, or are summed exactly.
        if op.type == "Cast" and op.outputs[0].dtype.is_floating and enters(op.inputs[0]):
            candidates.append(op.outputs[0])
        candidates += [x for x in op.inputs if x.dtype.is_floating and enters(x)]
    return [*candidates[:1], *(ints for x in candidates[:1] for ints in before_rounding(x))]


def _ids(op: Any, least: Tensor, found: Survey) -> Ids | None:
    """From the ops of the mapper that made them, in whose scope the least id was made too."""
    scope = least.op.name.rpartition("/")[0] + "/"
    ops = list(ancestors(op.outputs, scope))
    entering = (tensor.name for each in ops for tensor in each.inputs)
    results = [found.results[name] for name in entering if name in found.results]
    if any(each.type == "UpperBound" for each in ops):
        return Ids(results[0] if len(results) == 1 else None)
    vocabulary = next((result for result in results if result.key == "file"), None)
    if vocabulary is None:
        return None
    default = tf.get_static_value(least.op.inputs[1]) if least.op.type == "Minimum" else None
    return Ids(
        vocabulary, found.files[vocabulary.analyzer], None if default is None else int(default)
    )
