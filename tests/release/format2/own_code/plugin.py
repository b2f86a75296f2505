from dataclasses import dataclass

import skewless


class Largest(skewless.Summary):
    def __init__(self):
        self.value = 0.0

    def observe(self, observed):
        self.value = max(observed.values.to_numpy(), default=0.0)

    def merge(self, other):
        self.value = max(self.value, other.value)


@dataclass(frozen=True)
class ShareOfLargest(skewless.Op):
    name = "share_of_largest"
    shorthand = "times"
    times: float = 1.0

    def result(self, given):
        if not given.is_number:
            raise skewless.WrongInput("a number", "Declare it as float in schema.")
        return given.with_base("float")

    def summary(self):
        return Largest()

    def fit(self, summary):
        return {"largest": summary.value}

    def apply(self, x, fitted):
        return x.with_flat(x.floats() / fitted["largest"] * self.times)

    def invert(self, values, fitted):
        return values * fitted["largest"] / self.times
