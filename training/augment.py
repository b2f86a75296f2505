"""Seeded image augmentation."""

from dataclasses import dataclass

import tensorflow as tf

from ..schemas.errors import JobError, quoted
from ..schemas.manifest import FeatureSpec


@dataclass(frozen=True)
class Augment:
    """Pads each image with zeros, crops it at random to its own size, and flips half of them.

    CIFAR-10's recipe is `Augment(pad_to=40)`. The size never changes, so a model trained with it
    takes the images of other splits, and of serving, as they are.
    """

    pad_to: int | tuple[int, int] | None = None
    flip: bool = True

    def margins(self, name: str, spec: FeatureSpec) -> tuple[int, int]:
        """How much is added to the height and to the width."""
        height, width, _ = spec.shape
        if height is None or width is None:
            raise JobError(
                f"Feature {quoted(name)} has images of mixed sizes. Add resize to augment it."
            )
        target = (
            (self.pad_to, self.pad_to)
            if isinstance(self.pad_to, int)
            else self.pad_to or (height, width)
        )
        if target[0] < height or target[1] < width:
            raise JobError(
                f"pad_to is {self.pad_to}, and feature {quoted(name)} is {height} x {width}. "
                "Give at least that."
            )
        return target[0] - height, target[1] - width

    def apply(self, images: tf.Tensor, margins: tuple[int, int], seed: tf.Tensor) -> tf.Tensor:
        count, shape = tf.shape(images)[0], images.shape
        seeds = tf.random.split(seed, 3)
        images = tf.pad(images, [[0, 0], *([m // 2, m - m // 2] for m in margins), [0, 0]])
        for axis, margin in enumerate(margins, 1):
            starts = tf.random.stateless_uniform([count, 1], seeds[axis], 0, margin + 1, tf.int32)
            positions = starts + tf.range(shape[axis])
            if axis == 2 and self.flip:
                flips = tf.random.stateless_uniform([count, 1], seeds[0]) < 0.5
                positions = tf.where(flips, positions[:, ::-1], positions)
            images = tf.gather(images, positions, axis=axis, batch_dims=1)
        return tf.ensure_shape(images, shape)
