"""Two ops of your own, for own_ops.yaml. docs/plugins.md explains each part."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf

from skewless import Fitted, Observed, Op, Summary, Values, ValueType, WrongInput


def need_number(given: ValueType) -> None:
    if not given.is_number:
        raise WrongInput("a number", "Put it before the op that changes the type.")


class Largest(Summary):
    def __init__(self) -> None:
        self.magnitude = 0.0

    def observe(self, observed: Observed) -> None:
        self.magnitude = float(np.abs(observed.values.to_numpy()).max(initial=0))

    def merge(self, other: Self) -> None:
        self.magnitude = max(self.magnitude, other.magnitude)


@dataclass(frozen=True)
class MaxAbs(Op):
    """Scales so that train's largest magnitude is `to`. A missing value gives 0."""

    name = "max_abs"
    shorthand = "to"
    to: float = 1.0

    def result(self, given: ValueType) -> ValueType:
        need_number(given)
        return given.with_base("float")

    def summary(self) -> Largest:
        return Largest()

    def fit(self, summary: Largest) -> dict[str, Any]:
        return {"largest": summary.magnitude or 1.0}

    def apply(self, x: Values, fitted: Fitted) -> Values:
        return x.with_flat(x.unless_missing(x.floats() * self.to / fitted["largest"], 0))

    def invert(self, values: np.ndarray, fitted: Fitted) -> np.ndarray:
        return values * fitted["largest"] / self.to


@dataclass(frozen=True)
class OnSphere(Op):
    """From a latitude and a longitude in degrees, a point [x, y, z] on the unit sphere."""

    name = "on_sphere"
    joins_columns = True

    def result(self, given: ValueType) -> ValueType:
        need_number(given)
        return ValueType("float", vector=True)

    def apply(self, x: Values, fitted: Fitted) -> Values:
        north, east = (angle.floats() * (np.pi / 180) for angle in (x, *x.other_inputs))
        radius = tf.cos(north)
        return Values(tf.stack([radius * tf.cos(east), radius * tf.sin(east), tf.sin(north)], 1))
