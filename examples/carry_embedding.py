"""Carries an embedding table over to an output that was made with --extend.

skewless run job.yaml --extend out/week1 --output out/week2
"""

import numpy as np

import skewless


def carried(
    old_table: np.ndarray, new_table: np.ndarray, output: skewless.Output, feature: str
) -> np.ndarray:
    """`new_table`, as freshly initialised, with the rows that the old one has learned.

    Take each table from its layer's `get_weights()[0]`, and give the result to `set_weights`.
    """
    ids = {name: slice(*bounds) for name, bounds in output.manifest.extended[feature].items()}
    table = new_table.copy()
    table[ids["kept_ids"]] = old_table[ids["kept_ids"]]
    old_oov = old_table[ids["old_oov_ids"]]
    if len(old_oov):
        table[ids["new_ids"]] = old_oov.mean(axis=0)  # until now, these tokens were OOV
    if len(old_oov) == len(table[ids["oov_ids"]]):
        table[ids["oov_ids"]] = old_oov
    return table
