"""Stand-ins for users' names where a signature or a file system can't take them."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """Maps each name to an ASCII identifier that differs from the others in more than case.

    A name that will do is kept. The rest get a readable stem and, if that is not enough to tell
    them apart, a hash of the name.
    """
    stems = {name: _stem(name) for name in names}
    uses = Counter(stem.lower() for stem in stems.values())
    exact = Counter(name.lower() for name, stem in stems.items() if name == stem)
    result = {}
    for name, stem in stems.items():
        keeps_own = name == stem and (exact[name.lower()] == 1 or name == name.lower())
        if keeps_own or (uses[stem.lower()] == 1 and name.isascii() and stem):
            result[name] = stem
        else:
            digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
            result[name] = f"{stem or 'x'}_{digest}"
    return result


def _stem(name: str) -> str:
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name):
        return name
    stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:100]
    return f"x_{stem}" if stem[:1].isdigit() else stem
