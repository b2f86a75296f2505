"""Ops on images."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ...schemas.errors import InvalidSetting
from ...schemas.lazy import Tensor, tf
from ...schemas.op import Op, WrongInput
from ...schemas.options import option
from ...schemas.value_type import ValueType
from ...summaries.moments import ChannelMoments
from ...summaries.summary import Summary
from ..fitted import Fitted
from ..values import ImagePlan, Values


def _need_image(given: ValueType) -> None:
    if given.base != "image":
        raise WrongInput("an image", "Remove it.", "image")


@dataclass(frozen=True)
class Resize(Op):
    """To one size, bilinearly: by stretching, by padding with black, or by a centre crop."""

    name = "resize"
    shorthand = "size"
    size: tuple[Annotated[int, Field(ge=1, le=8192)], ...] = option(doc="[height, width]")
    mode: Literal["stretch", "pad", "crop"] = "stretch"

    def __post_init__(self) -> None:
        if len(self.size) != 2:
            raise InvalidSetting("give the height and the width, as in resize: [224, 224].")

    def result(self, given: ValueType) -> ValueType:
        _need_image(given)
        return given

    def apply(self, x: Values, fitted: Fitted) -> Values:
        steps = (*(x.image or ImagePlan()).steps, self._resized)
        return replace(x, image=ImagePlan(steps, (self.size[0], self.size[1])))

    def _resized(self, image: Tensor) -> Tensor:
        target = tf.constant(self.size)
        if self.mode == "crop":
            own = tf.shape(image)[:2]
            window = _largest_inside(target, own)
            image = tf.slice(
                image, tf.pad((own - window) // 2, [[0, 1]]), tf.concat([window, [3]], 0)
            )
        size = _largest_inside(tf.shape(image)[:2], target) if self.mode == "pad" else target
        resized = tf.raw_ops.ResizeBilinear(images=image[None], size=size, half_pixel_centers=True)
        image = tf.cast(resized[0] + 0.5, tf.uint8)
        if self.mode == "pad":
            before = (target - size) // 2
            image = tf.pad(
                image, tf.pad(tf.stack([before, target - size - before], 1), [[0, 1], [0, 0]])
            )
        return image


def _largest_inside(shape: Tensor, bounds: Tensor) -> Tensor:
    """The largest height and width with the proportions of `shape` that fit into `bounds`."""
    scaled = tf.cast(shape, tf.float64) * tf.reduce_min(bounds / shape)
    return tf.clip_by_value(tf.cast(tf.round(scaled), tf.int32), 1, bounds)


@dataclass(frozen=True)
class Normalize(Op):
    """Scales each channel to mean 0 and variance 1 over train's pixels."""

    name = "normalize"

    def result(self, given: ValueType) -> ValueType:
        _need_image(given)
        return replace(given, final=True)

    def summary(self) -> Summary:
        return ChannelMoments()

    def fit(self, summary: ChannelMoments) -> dict[str, Any]:
        return {"mean": summary.means(), "variance": summary.variances()}

    def apply(self, x: Values, fitted: Fitted) -> Values:
        def scale(floats: Tensor) -> Tensor:
            std = np.sqrt(fitted["variance"])
            factor = np.divide(1, std, out=np.zeros(3), where=std > 0).astype(np.float32)
            return (floats - tf.constant(fitted["mean"], tf.float32)) * factor

        return replace(x, image=replace(x.image or ImagePlan(), scale=scale))
