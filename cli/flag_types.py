"""What a flag's value must be."""

import argparse


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def port(text: str) -> int:
    if count(text) > 65_535:
        raise argparse.ArgumentTypeError(f"{text} is above 65535")
    return int(text)
