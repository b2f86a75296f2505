"""`features` as they are written: each one's inputs and ops, before any name is looked up."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..errors import JobError, quoted
from ..op import Op
from ..options import keys_of
from .document import Entry, Problems
from .validation import fix_for_key, mapping, validate

_FEATURE_KEYS = ("from", "each", "expr", "ops")


@dataclass(frozen=True)
class Chain:
    name: str
    inputs: list[Entry]
    ops: list[Entry]
    entry: Entry
    expression: Entry | None = None
    """In place of inputs."""

    def error(self, at: Entry, message: str) -> JobError:
        return at.error(f"feature {quoted(self.name)}: {message}")


def feature_names(entry: Entry) -> list[str]:
    return list(named_chains(entry, Problems()))


def named_chains(entry: Entry, problems: Problems) -> dict[str, Chain]:
    chains: dict[str, Chain] = {}
    for key, child in mapping(entry, "features").items():
        with problems.gathering():
            for chain in _chains(key, child):
                if chain.name in chains:
                    raise child.key_error(
                        f"feature {quoted(chain.name)} is defined twice. Rename one."
                    )
                if not chain.name or "$" in chain.name:
                    raise child.key_error(
                        f'feature {quoted(chain.name)}: a name can\'t be empty or hold "$", which '
                        "marks the parts of a list in the records. Rename it, and use `from`."
                    )
                chains[chain.name] = chain
    return chains


def _chains(key: str, entry: Entry) -> Iterator[Chain]:
    own_column = Entry(key, entry.key_place or entry.place, key)
    if not isinstance(entry.value, dict):
        yield Chain(key, [own_column], _as_list(entry), entry)
        return
    given = entry.value
    for unknown in (name for name in given if name not in _FEATURE_KEYS):
        usage = f"It takes from, each, expr and ops; ops go in a list, as in [{unknown}: ...]."
        if "expr" in given and given[unknown].value is None:
            usage = "Put the whole expr in quotes, as YAML ends it at a comma."
        fix = fix_for_key(unknown, _FEATURE_KEYS, usage)
        raise given[unknown].key_error(f"feature {quoted(key)} has no key {quoted(unknown)}. {fix}")
    op_entries = _as_list(given["ops"]) if "ops" in given else []
    if "expr" in given:
        for other in given.keys() & {"from", "each"}:
            fix = f"Remove `{other}`."
            raise given[other].key_error(f"feature {quoted(key)}: expr names its own inputs. {fix}")
        yield Chain(key, [], op_entries, entry, given["expr"])
        return
    if "each" not in given:
        yield Chain(key, _as_list(given.get("from", own_column)), op_entries, entry)
        return
    if "from" in given or "{}" not in key:
        raise entry.key_error(
            f'feature {quoted(key)}: `each` goes without `from`, and with "{{}}" in the name, '
            'where each column\'s name is put. Write "{}_scaled", for example.'
        )
    for column in _as_list(given["each"]):
        name = key.replace("{}", validate(str, column, "each"))
        yield Chain(name, [column], op_entries, entry)


def _as_list(entry: Entry) -> list[Entry]:
    if isinstance(entry.value, list):
        return entry.value
    return [] if entry.value is None else [entry]


def _as_mapping(op: Entry) -> dict[str, Entry]:
    """A bare name is one with no options."""
    if isinstance(op.value, str):
        return {op.value: Entry(None, op.place)}
    return op.value if isinstance(op.value, dict) else {}


def parse_op(chain: Chain, entry: Entry, ops: Mapping[str, type[Op]]) -> Op:
    if len(written := _as_mapping(entry)) != 1:
        raise chain.error(entry, "write each op as `name` or `name: options`, one per list item.")
    [(name, options)] = written.items()
    if name not in ops:
        fix = fix_for_key(name, ops)
        if name in _FEATURE_KEYS:
            fix = f"It is a key beside `ops`: write {{{name}: ..., ops: [...]}}."
        for other in chain.ops:
            owner = next(iter(_as_mapping(other)), "")
            if owner in ops and name in keys_of(ops[owner]):
                fix = f"It is an option: write {owner}: {{{name}: ..., ...}}."
        raise chain.error(entry, f"unknown op {quoted(name)}. {fix}")
    cls = ops[name]
    if options.value is not None and not isinstance(options.value, dict):
        if cls.shorthand is None:
            keys = ", ".join(f"{key}: ..." for key in keys_of(cls))
            fix = f"Write {name}: {{{keys}}}." if keys else f"Write just {name}."
            raise chain.error(entry, f"{name} takes no bare value. {fix}")
        options = Entry({cls.shorthand: options}, options.place)
    return validate(cls, options, f"feature {quoted(chain.name)}: {name}")
