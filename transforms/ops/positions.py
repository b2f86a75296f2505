"""What each position of a feature's vector stands for, to name the columns of a matrix."""

import itertools

from ...schemas.manifest import FeatureSpec
from ...storage.location import Location
from ..fitted import Fitted
from .common.token_files import tokens_of
from .registry import first_token_id, id_source, restore
from .vectors import Cyclic, MultiHot, OneHot, Tfidf


def position_suffixes(spec: FeatureSpec, assets: Location) -> list[str]:
    """What follows the feature's name, for each of its numbers: "=Seoul", "_sin" or "_3"."""
    last = restore(spec.own_ops[-1]) if spec.own_ops else None
    if isinstance(last, Cyclic):
        return ["_sin", "_cos"]
    source, ids = id_source(spec)
    if source and ids == "tokens" and isinstance(last, OneHot | MultiHot | Tfidf):
        tokens = ["(padding)"] * first_token_id(spec) + tokens_of(Fitted(source.fitted, assets))
        unknown = spec.dense_width - len(tokens)
        tokens += ["(other)"] if unknown == 1 else [f"(other {n})" for n in range(unknown)]
        return [f"={token}" if token != "" else "=(empty)" for token in tokens[: spec.dense_width]]
    places = itertools.product(*(range(size or 0) for size in spec.shape))
    return ["".join(f"_{index}" for index in place) for place in places]


def is_one_hot(spec: FeatureSpec) -> bool:
    return bool(spec.own_ops) and isinstance(restore(spec.own_ops[-1]), OneHot)
