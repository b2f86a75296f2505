"""Finds and reads the outputs that releases wrote. No two formats give a fixture one name."""

from pathlib import Path

import skewless


def folder_of(name):
    (folder,) = Path(__file__).parent.glob(f"format*/{name}")
    return folder


def opened(name):
    return skewless.load(folder_of(name) / "output")


def rows_of(name):
    return next(folder_of(name).glob("rows*"))


def by_name(output, batch):
    """A batch's features, label and weight, in one dict."""
    features, *others = batch if isinstance(batch, tuple) else [batch]
    names = [name for name in (*output.manifest.label, output.manifest.weight) if name]
    return features | dict(zip(names, others, strict=True))


def train_batch(output):
    return by_name(output, next(iter(output.dataset(shuffle=False))))
