"""The input checks that several ops share."""

from ....schemas.op import WrongInput
from ....schemas.value_type import ValueType


def number(given: ValueType) -> None:
    if not given.is_number:
        raise WrongInput("a number", "Put it before the op that changes the type.", "float")


def string(given: ValueType) -> None:
    if given.base != "string":
        raise WrongInput("a string", "Put it before the op that changes the type.", "string")


def token(given: ValueType) -> None:
    if not (given.is_text or given.is_integer):
        raise WrongInput("a string or an int", "Put bucketize before it, for a number.")


def single(given: ValueType, fix: str = "Use an op for lists, such as pad or multi_hot.") -> None:
    if given.depth:
        raise WrongInput("one value per row", fix)


def flat_list(given: ValueType) -> None:
    if given.depth != 1:
        fix = "Leave it as it is." if given.depth else "Put split or tokenize before it."
        raise WrongInput("a flat list", fix)


def ids(given: ValueType) -> None:
    if not given.ids:
        raise WrongInput("ids", "Put vocabulary, hash or bucketize before it.")
