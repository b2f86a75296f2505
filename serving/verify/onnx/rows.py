"""The raw rows that a file is tried on: the sample's, and seeded ones that are made up."""

import math
import string
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from ....columns.coerce import listed_values
from ....columns.times.epochs import EARLIEST, LATEST
from ....runtime.requests import ROUNDED_FROM, typed_dtype
from ....schemas.errors import brief, quoted
from ....schemas.manifest import ColumnSpec, EventSpec
from ....schemas.value_type import ValueType
from .events import make_events

_HASHED_LENGTHS = (2, 3, 4, 7, 8, 16, 17, 32, 33, 64, 65, 128, 129, 300)
"""In bytes, on both sides of each length at which FarmHash changes its method."""
TEXTS = (
    *("never seen", "Two  Words, 3 marks!?", "a|b,c;d-e_f", "it's <br />", "7", "-12.5"),
    *("서울 특별시", unicodedata.normalize("NFD", "서울 특별시"), "東京\u3000タワー", "１２ ٣"),
    *("😀", "a 👩\u200d👩\u200d👧 b", "no\u00a0break", "\u00a0edge\u00a0", "thin\u2009space"),
    *("ΟΔΟΣ", "ΟΔΟΣ ΣΟΦΟΣ.", "İstanbul ẞ straße", "ÉCOLE e\u0301cole"),
    *("  padded  ", " left", "right ", "\ttab and line\n"),
    *((string.ascii_letters * 7)[size % 52 :][:size] for size in _HASHED_LENGTHS),
)
_LONG_TEXTS = ("x" * 3000, " ".join(TEXTS) * 2)
_LONG_LIST = 300
_USUAL: dict[str, Sequence[Any]] = {
    "string": ("1", "2"),
    "float": (1.0, 2.5),
    "int": (1, 2),
    "bool": (False, True),
    "timestamp": (1_700_000_000, 1_711_846_800),
}
_EXTREME: dict[str, Sequence[Any]] = {
    "float": (0.0, -0.0, -1.0, 0.5, 1e-30, -1e-30, 2.0**24, 1e10, -1e10, 3e38, -3e38),
    "int": (0, -1, 2**24 + 1, 2**31, -(2**31) - 1, ROUNDED_FROM - 1, 1 - ROUNDED_FROM),
    "timestamp": (0, -1, 951_782_400, 2**31, 4_107_542_400, -2_208_988_800, EARLIEST, LATEST),
}
_MOST_BAD = 32


@dataclass(frozen=True)
class Rows:
    columns: Mapping[str, pa.Array]
    origin: Literal["sampled", "made-up"] = "made-up"
    are_extreme: bool = False

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def take(self, rows: np.ndarray | Sequence[int]) -> Self:
        indexes = pa.array(rows, pa.int64())
        return replace(self, columns={name: x.take(indexes) for name, x in self.columns.items()})

    def shown(self, row: int, names: Collection[str] = ()) -> str:
        """With the cells of these columns, or of the first few."""
        names = [name for name in self.columns if name in names or not names]
        cells = (f"{quoted(name)}: {brief(self.columns[name][row].as_py())}" for name in names[:8])
        return f"the {self.origin} row {{{', '.join(cells)}{', …' * (len(names) > 8)}}}"


class MadeUpRows:
    def __init__(
        self,
        columns: Mapping[str, ColumnSpec],
        known: Mapping[str, list[Any]],
        tables: Collection[EventSpec],
    ) -> None:
        self._columns = columns
        self._tables = tables
        self._random = np.random.default_rng(0)
        self._usual = {
            name: [value for value in known[name] if _fits(value, column.kind)]
            or list(_USUAL[_base(column.kind)])
            for name, column in columns.items()
        }

    def __iter__(self) -> Iterator[Rows]:
        usual, kinds = self._usual, {name: column.kind for name, column in self._columns.items()}
        yield self._rows(self._cycled(usual, min(max(16, *map(len, usual.values())), 512)))
        texts = {name: [*TEXTS, *_variants(usual[name])] for name in kinds if kinds[name].is_text}
        yield self._rows(self._mixed(texts))
        yield self._rows(self._with_missing())
        yield self._rows(self._with_bad())
        long = self._cycled(usual | {name: [*_LONG_TEXTS, *usual[name][:2]] for name in texts}, 4)
        for name in (name for name in kinds if kinds[name].depth):
            items = (usual[name] * _LONG_LIST)[:_LONG_LIST]
            long[name][-1] = items if kinds[name].depth == 1 else [items, items[:1]]
        yield replace(self._rows(long), are_extreme=True)
        extremes = {name: values for name in kinds if (values := _extremes(kinds[name]))}
        yield replace(self._rows(self._mixed(extremes)), are_extreme=True)

    def _cycled(self, values: Mapping[str, Sequence[Any]], count: int) -> dict[str, list[Any]]:
        """Rows in which each of a column's values comes up, if they are enough."""
        cells = {}
        for name, column in self._columns.items():
            own = values[name]
            order = self._random.permutation(np.resize(np.arange(len(own)), count))
            cells[name] = [self._cell(own[n], name, column.kind.depth) for n in order]
        return cells

    def _cell(self, value: Any, name: str, depth: int) -> Any:
        if not depth:
            return value
        usual = self._usual[name]
        others = self._random.integers(len(usual), size=self._random.integers(3))
        return [self._cell(item, name, depth - 1) for item in (value, *(usual[n] for n in others))]

    def _mixed(self, values: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
        """With these values in all their columns, and then in few, as one may fail its row."""
        count = max(map(len, values.values()), default=1)
        cells = self._cycled({**self._usual, **values}, count)
        for name, usual in self._cycled(self._usual, 2 * count).items():
            are_kept = self._random.random(2 * count) < 0.3
            cells[name] += np.where(are_kept, _objects(cells[name] * 2), _objects(usual)).tolist()
        return cells

    def _with_missing(self) -> dict[str, list[Any]]:
        cells = self._cycled(self._usual, 16)
        for name, column in self._columns.items():
            kind, blanks = column.kind, _blanks(column)
            if kind.depth:
                blanks *= kind.is_text or kind.optional
                blanks = [[], *([blank, *self._usual[name][:1]] for blank in blanks)]
                blanks = [[inner] for inner in blanks] + [[]] if kind.depth == 2 else blanks
            if not kind.is_required:
                rows = [0, *(1 + self._random.permutation(15)[:7])]
                for row, blank in zip(rows, blanks * 8, strict=False):
                    cells[name][row] = blank
        return cells

    def _with_bad(self) -> dict[str, list[Any]]:
        """Every other row has one cell that a reader would reject, for each type of column."""
        unlike = {(c.kind, c.spelling): name for name, c in self._columns.items()}.values()
        bad = [(name, cell) for name in unlike for cell in _bad_cells(self._columns[name])]
        chosen = self._random.permutation(len(bad))[:_MOST_BAD]
        cells = self._cycled(self._usual, 2 * len(chosen) + 1)
        for row, (name, cell) in enumerate(map(bad.__getitem__, chosen)):
            cells[name][2 * row + 1] = cell
        return cells

    def _rows(self, cells: Mapping[str, list[Any]]) -> Rows:
        for table in self._tables:
            make_events(cells, table, self._usual, self._random)
        return Rows({name: _array(cells[name], c.kind) for name, c in self._columns.items()})


def _base(kind: ValueType) -> str:
    return "string" if kind.is_text else kind.base


def _fits(value: Any, kind: ValueType) -> bool:
    if kind.base == "timestamp":
        return EARLIEST <= value <= LATEST
    return kind.base != "int" or kind.is_required or abs(value) < ROUNDED_FROM


def _variants(tokens: Sequence[str]) -> list[str]:
    """What a vocabulary may take for the same token."""
    odd = [token for token in tokens if " " in token or not token.isascii()]
    return [
        variant
        for token in (*tokens[:2], *odd[:4])
        for variant in (
            f" {token}  ",
            token.upper(),
            unicodedata.normalize("NFD", token).replace(" ", "\u00a0"),
        )
    ]


def _extremes(kind: ValueType) -> list[Any]:
    values = list(_EXTREME.get(kind.base, ()))
    if kind.base == "int" and kind.is_required:
        values += [ROUNDED_FROM + 1, 2**63 - 1, -(2**63)]
    return values + [1e300, -1e300, 1e-300] * kind.wide


def _blanks(column: ColumnSpec) -> list[Any]:
    """The ways to send a missing value."""
    kind = column.kind
    listed = listed_values(kind, column.spelling).tolist()[:3]
    if kind.is_text:
        return ["", *["  "] * column.spelling.trim, *(word.decode() for word in listed)]
    return listed if kind.is_integer and kind.is_required else [math.nan, math.inf, *listed]


def _bad_cells(column: ColumnSpec) -> list[Any]:
    kind = column.kind
    cells = _blanks(column) if kind.is_required and kind.base != "bool" else []
    if kind.base == "timestamp":
        cells += [LATEST + 1, EARLIEST - 1]
    elif kind.is_integer and not kind.is_required:
        cells += [0.5, 2 if kind.base == "bool" else float(ROUNDED_FROM)]
    if kind.depth:
        cells = [[cell] for cell in cells] + [[math.nan, 1]] * kind.is_number
    return [[cell] for cell in cells] if kind.depth == 2 else cells


def _objects(cells: list[Any]) -> np.ndarray:
    return np.fromiter(cells, object, len(cells))


def _array(cells: list[Any], kind: ValueType) -> pa.Array:
    """Of the type of the file's input, as a reader's own can't hold a bad cell."""
    dtype = typed_dtype(kind)
    item = pa.large_string() if dtype == "string" else pa.from_numpy_dtype(dtype)
    for _ in range(kind.depth):
        item = pa.large_list(item)
    is_bool = kind.base == "bool" and not kind.is_required
    return pa.array(_as_floats(cells) if is_bool else cells, item)


def _as_floats(cell: Any) -> Any:
    return list(map(_as_floats, cell)) if isinstance(cell, list) else float(cell)
