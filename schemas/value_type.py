"""The type of a column, and of a value on its way through a chain of ops."""

from dataclasses import dataclass, replace
from typing import Self

from .errors import InvalidSetting, quoted, suggestion

BASES = ("string", "bytes", "int", "float", "bool", "timestamp", "image")
WRITTEN_BASES = (*BASES, "float64")
_EVENTS = "events of "
_OTHER_NAMES = {
    "str": "string",
    "text": "string",
    "integer": "int",
    "int32": "int",
    "int64": "int",
    "double": "float64",
    "float32": "float",
    "number": "float",
    "date": "timestamp",
    "datetime": "timestamp",
}


@dataclass(frozen=True)
class ValueType:
    base: str
    optional: bool = False
    depth: int = 0
    """0 for one value per row, 1 for a list, 2 for a list of lists."""
    ids: bool = False
    """The values are ints from 0 up to a cardinality that is known after fitting."""
    vector: bool = False
    """Each row has a vector of floats, whose width is known after fitting."""
    final: bool = False
    """It is a model's input as it is, so no other op can follow."""
    size: tuple[int, int] | None = None
    """An image's height and width, where its source fixes them."""
    wide: bool = False
    """A column of floats is read as float64, and not as float32."""
    of_events: bool = False
    """A list with an item for each of a row's events. With `optional`, an item may be missing."""

    @classmethod
    def parse(cls, text: str) -> Self:
        rest = " ".join(text.split())
        optional = rest.startswith("optional ")
        rest = rest.removeprefix("optional ")
        depth = 0
        while rest.startswith("list of "):
            rest, depth = rest.removeprefix("list of "), depth + 1
        if rest.startswith("optional "):
            raise InvalidSetting(f"a list's items can't be optional. Write `list of {rest[9:]}`.")
        if rest not in WRITTEN_BASES:
            fix = suggestion(_OTHER_NAMES.get(rest.lower(), rest), WRITTEN_BASES)
            raise InvalidSetting(f"unknown type {quoted(rest)}. {fix}")
        if depth > 2:
            raise InvalidSetting("lists nest two deep at most. Flatten the data by a level.")
        if rest == "image" and (optional or depth):
            raise InvalidSetting("an image can't be optional or in a list. Declare it as `image`.")
        # A missing list is an empty one, so a list is never missing.
        base = rest.removesuffix("64")
        return cls(base, optional and not depth, depth, ids=base == "bool", wide=base != rest)

    @classmethod
    def parse_saved(cls, text: str) -> Self:
        """Also the types that no job file declares."""
        item = text.removeprefix(_EVENTS)
        return cls.parse(text) if item == text else cls.parse(item).as_events()

    def as_events(self) -> Self:
        return replace(self, depth=1, of_events=True)

    @property
    def item(self) -> Self:
        """Of one event."""
        return replace(self, depth=0, of_events=False)

    @property
    def is_text(self) -> bool:
        return self.base in ("string", "bytes")

    @property
    def is_integer(self) -> bool:
        return self.base in ("int", "bool", "timestamp")

    @property
    def is_number(self) -> bool:
        return self.is_integer or self.base == "float"

    @property
    def is_required(self) -> bool:
        return not self.optional and not self.depth

    def with_base(self, base: str, *, optional: bool = False, ids: bool = False) -> Self:
        """The same shape with other values."""
        return replace(self, base=base, optional=optional, ids=ids, wide=False)

    def __str__(self) -> str:
        if self.of_events:
            return _EVENTS + str(self.item)
        return "optional " * self.optional + "list of " * self.depth + self.base + "64" * self.wide

    def with_article(self) -> str:
        text = str(replace(self, optional=False, wide=False, of_events=False))
        return text if text == "bytes" else f"{'an' if text[0] == 'i' else 'a'} {text}"
