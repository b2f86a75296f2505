"""What the ids in an output of the preprocessing_fn stand for. tf.Transform made them."""

from dataclasses import dataclass

from ...schemas.op import Op
from .vocabulary import Vocabulary


@dataclass(frozen=True)
class FunctionVocabulary(Vocabulary):
    name = "tft.vocabulary"
    is_for_chains = False
    only_describes = True


@dataclass(frozen=True)
class FunctionBuckets(Op):
    name = "tft.bucketize"
    makes_ids = "buckets"
    is_for_chains = False
    only_describes = True
