"""One value for each stretch of a flat tensor. Stretches may overlap, as windows do.

The cost is by the items and the stretches, and at most the logarithm of a stretch's length. A
result has the same bits whatever lies outside its stretch.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...schemas.lazy import Tensor, tf
from ..values import running_sums
from .ordering import likely_order_of, order_of

_Parts = Sequence[Tensor]
_Merge = Callable[[_Parts, Tensor, _Parts, Tensor], _Parts]
"""From the statistics and the sizes of two neighbouring runs of items, to those of both."""


@dataclass(frozen=True)
class Stretches:
    flat: Tensor
    starts: Tensor
    ends: Tensor
    """Of two stretches, the one that starts later doesn't end earlier."""

    @functools.cached_property
    def counts(self) -> Tensor:
        return self.ends - self.starts

    def first(self) -> Tensor:
        return self._at(self.starts)

    def last(self) -> Tensor:
        return self._at(self.ends - 1)

    def min(self) -> Tensor:
        return self._extreme(tf.minimum)

    def max(self) -> Tensor:
        return self._extreme(tf.maximum)

    def int_sum(self, flat: Tensor) -> Tensor:
        """Exact, as a running sum that wraps around still has the right differences."""
        before = running_sums(flat)
        return tf.gather(before, self.ends) - tf.gather(before, self.starts)

    def float_sum(self) -> Tensor:
        zeros = tf.zeros_like(self.starts, tf.float64)
        return self._folded([self.flat], [zeros], lambda a, _, b, __: [a[0] + b[0]])[0]

    def std(self) -> Tensor:
        """Of the population, as NumPy's."""
        flat, zeros = tf.cast(self.flat, tf.float64), tf.zeros_like(self.starts, tf.float64)
        squares = self._folded([flat, tf.zeros_like(flat)], [zeros, zeros], _merged_moments)[1]
        return tf.sqrt(squares / tf.cast(tf.maximum(self.counts, 1), tf.float64))

    def distinct(self) -> Tensor:
        """The count, less each item whose last equal one is in the stretch too.

        The stretches that hold such a pair are neighbours, once they are in order.
        """
        flat = self.flat
        if flat.dtype.is_floating:
            flat = tf.where(flat == 0, tf.zeros_like(flat), flat)  # -0.0 has another hash
        ids = tf.unique(flat, tf.int64).idx
        ids = tf.gather(ids, places := order_of(ids))
        pairs = tf.where(ids[:-1] == ids[1:])[:, 0]
        order = likely_order_of(self.starts + self.ends)

        def passed(bounds: Tensor, items: Tensor) -> Tensor:
            return tf.searchsorted(tf.gather(bounds, order), items, "right", tf.int64)

        first = passed(self.ends, tf.gather(places, pairs + 1))
        end = tf.maximum(first, passed(self.starts, tf.gather(places, pairs)))
        count = tf.size(order, tf.int64)
        repeats = coverage(first, end, tf.ones_like(first), count)
        return self.counts - tf.math.unsorted_segment_sum(repeats, order, count)

    def _at(self, places: Tensor) -> Tensor:
        """0 or "" for an empty stretch."""
        padded = tf.concat([tf.zeros([1], self.flat.dtype), self.flat], 0)
        return tf.gather(padded, (places + 1) * tf.minimum(self.counts, 1))

    def _extreme(self, of_two: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return self._folded([self.flat], [self.first()], lambda a, _, b, __: [of_two(*a, *b)])[0]

    def _folded(self, items: _Parts, totals: _Parts, merge: _Merge) -> _Parts:
        """Merges each stretch from runs of 1, 2, 4, ... items: one for each bit of its length.

        The runs are counted from the stretch's own start. A running sum would be cheaper, but one
        huge amount would round every stretch after it.
        """
        counts, starts = self.counts, self.starts
        longest = tf.reduce_max(tf.pad(counts, [[1, 0]]))

        def step(size: Tensor, runs: _Parts, totals: _Parts) -> tuple[Tensor, _Parts, _Parts]:
            done, takes = tf.bitwise.bitwise_and(counts, size - 1), _has_bit(counts, size)
            places = starts + done
            merged = merge(totals, done, [tf.gather(run, places) for run in runs], size)
            totals = [tf.where(takes, new, old) for new, old in zip(merged, totals, strict=True)]
            # A run that wraps around is in no stretch.
            following = [tf.concat(tf.split(run, [size, -1])[::-1], 0) for run in runs]
            return 2 * size, merge(runs, size, following, size), totals

        start = tf.constant(1, tf.int64), [tf.pad(part, [[0, 1]]) for part in items], list(totals)
        vectors = [tf.TensorShape([None])] * len(items)
        shapes = tf.TensorShape([]), vectors, vectors
        return tf.while_loop(lambda size, *_: size <= longest, step, start, shapes)[2]


def _has_bit(counts: Tensor, bit: Tensor) -> Tensor:
    return tf.bitwise.bitwise_and(counts, bit) > 0


def _merged_moments(a: _Parts, a_size: Tensor, b: _Parts, b_size: Tensor) -> _Parts:
    """Each has its mean, and the sum of its squared distances from that."""
    a_size, b_size = tf.cast(a_size, tf.float64), tf.cast(b_size, tf.float64)
    gap = b[0] - a[0]
    shift = gap * (b_size / (a_size + b_size))
    return [a[0] + shift, a[1] + b[1] + shift * a_size * gap]


def coverage(starts: Tensor, ends: Tensor, weights: Tensor, size: Tensor) -> Tensor:
    """For each place below `size`, the weight of the stretches that hold it."""
    changes = [tf.math.unsorted_segment_sum(weights, x, size + 1) for x in (starts, ends)]
    return tf.cumsum(changes[0] - changes[1])[:-1]


def as_float_sum(stretches: Stretches, exact: Tensor) -> Tensor:
    """The sum of ints that `exact` has only the lowest 64 bits of."""
    high = stretches.int_sum(stretches.flat // np.int64(2**32))
    return tf.cast(high, tf.float64) * 2**32 + tf.cast(exact - high * 2**32, tf.float64)
