"""Deterministic inputs on either side of the screening thresholds."""

import numpy as np
import pandas as pd
import pytest

from churnlab.data.row_batch import CategoricalArray, RowBatch, make_empty_array
from churnlab.screening.roles import normalize_sample


def parametrize_boundaries(**boundaries):
    """Run a test twice for each keyword, whose value is a pair: with it `expected` is True, and then False.

    The test receives the keyword and one of its values as `options`.
    """
    cases = [
        pytest.param({name: value}, expected, id=f"{name}={value}")
        for name, values in boundaries.items()
        for value, expected in zip(values, (True, False), strict=True)
    ]
    return pytest.mark.parametrize(("options", "expected"), cases)


def make_mask(row_count, share):
    """Return a mask in which `share` of the rows, evenly spaced, are true."""
    return np.diff(np.arange(row_count + 1) * round(share * row_count) // row_count) > 0


def make_random_label(row_count):
    return np.random.default_rng(0).random(row_count) < 0.5


def make_batch(columns, label=None, customer=None):
    """Return a normalised sample of `columns`, which hold numbers or strings. The default label is random."""
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    row_count = len(next(iter(arrays.values())))
    for name, values in arrays.items():
        if values.dtype.kind == "U":
            levels, codes = np.unique(values, return_inverse=True)
            arrays[name] = CategoricalArray(codes, levels.tolist())
    label = np.asarray(make_random_label(row_count) if label is None else label, np.int8)
    return normalize_sample(RowBatch(row_count, arrays, label, make_empty_array() if customer is None else customer))


def has_one_fold_per_key(project, keys):
    return (pd.Series(project.folds).groupby(np.asarray(keys)).nunique() == 1).all()
