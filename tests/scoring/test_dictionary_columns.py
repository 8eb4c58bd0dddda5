"""Digits in a dictionary-encoded column are levels, in every dataframe library."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from churnlab import ChurnClassifier

RANDOM = np.random.default_rng(0)
TARIFFS = RANDOM.integers(1, 4, 600)
LABELS = RANDOM.random(600) < np.where(TARIFFS == 2, 0.6, 0.1)
DIGITS, ENCODED = list(map(str, TARIFFS)), pa.array(TARIFFS).dictionary_encode()
TABLES = {
    "polars Categorical": pl.DataFrame({"tariff": pl.Series(DIGITS, dtype=pl.Categorical)}),
    "polars Enum": pl.DataFrame({"tariff": pl.Series(DIGITS, dtype=pl.Enum(["3", "2", "1"]))}),
    "Arrow": pa.table({"tariff": ENCODED}),
    "pandas ArrowDtype": pd.DataFrame({"tariff": pd.arrays.ArrowExtensionArray(ENCODED)}),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_dictionary_encoded_digits_give_the_model_of_a_pandas_categorical(table):
    reference = pd.DataFrame({"tariff": pd.Categorical(TARIFFS)})
    expected = ChurnClassifier(C=1, rules=0).fit(reference, LABELS).predict_proba(reference)
    model = ChurnClassifier(C=1, rules=0).fit(table, LABELS)
    assert model.columns_.role["tariff"] == "categorical"
    assert model.predict_proba(table) == pytest.approx(expected)
