"""Benchmark tables. Each generator returns a DataFrame with a 0/1 `churn` column sampled from a known model."""

import numpy as np
import pandas as pd

from churnlab.synthetic import generate_customers


def _add_labels(table, log_odds, rng):
    return table.assign(churn=(rng.random(len(table)) < 1 / (1 + np.exp(-log_odds))).astype(int))


def _sample_normal_features(rng, row_count, column_count):
    return pd.DataFrame(rng.normal(size=(row_count, column_count)).round(2)).add_prefix("x")


def make_telecom_table(row_count, seed=1):
    """Return customers from the generator of data/sample.csv."""
    table = generate_customers(row_count, seed)
    return table.assign(churn=(table["churn"] == "Yes").astype(int))


def make_linear_table(row_count, seed=1, column_count=30):
    """Return a table whose log-odds are linear in all features."""
    rng = np.random.default_rng(seed)
    table = _sample_normal_features(rng, row_count, column_count)
    return _add_labels(table, table.to_numpy() @ rng.normal(0, 1.5 / column_count**0.5, column_count) - 1.2, rng)


def make_wide_table(row_count, seed=1, column_count=300):
    """Return a table in which only 12 features are informative."""
    rng = np.random.default_rng(seed)
    table = _sample_normal_features(rng, row_count, column_count)
    log_odds = table.iloc[:, :10] @ rng.normal(0, 0.5, 10) + 2 * ((table.x10 > 0.5) & (table.x11 < 0))
    return _add_labels(table, log_odds - 1.5, rng)


def make_smooth_table(row_count, seed=1):
    """Return a table with smooth non-linear effects and a multiplicative interaction."""
    rng = np.random.default_rng(seed)
    table = _sample_normal_features(rng, row_count, 10)
    log_odds = np.sin(2 * table.x0) + 0.5 * table.x1**2 + 0.7 * table.x2 * table.x3 + np.tanh(2 * table.x4) - 1.8
    return _add_labels(table, log_odds, rng)


def make_skewed_table(row_count, seed=1):
    """Return a table of log-normal features, with log-odds that are linear in their logarithms."""
    rng = np.random.default_rng(seed)
    log_values = _sample_normal_features(rng, row_count, 8)
    log_odds = log_values.x0 - 0.8 * log_values.x1 + 0.4 * log_values.x2 - 1.3
    return _add_labels((100 * np.exp(1.3 * log_values)).round(2), log_odds, rng)


def make_cities_table(row_count, seed=1):
    """Return a table with a Zipf-distributed feature of 1,000 levels, each with a random effect."""
    rng = np.random.default_rng(seed)
    table = _sample_normal_features(rng, row_count, 5)
    city_sizes = 1 / np.arange(1, 1001)
    city_codes = rng.choice(1000, row_count, p=city_sizes / city_sizes.sum())
    log_odds = table.x0 - 0.5 * table.x1 + rng.normal(0, 0.6, 1000)[city_codes] - 1.3
    return _add_labels(table.assign(city=pd.Series(city_codes).map("City {}".format)), log_odds, rng)


def make_categorical_table(row_count, seed=1, column_count=10, level_count=100):
    """Return a table of categorical features in which each level has a random effect."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(level_count, size=(row_count, column_count))
    effects = rng.normal(0, 0.4, (column_count, level_count))
    table = ("L" + pd.DataFrame(codes).astype(str)).add_prefix("c")
    return _add_labels(table, effects[np.arange(column_count), codes].sum(axis=1) - 1.3, rng)


def make_imbalanced_table(row_count, seed=1):
    """Return a table with a churn rate of about 0.5%."""
    rng = np.random.default_rng(seed)
    table = _sample_normal_features(rng, row_count, 15)
    log_odds = 0.8 * table.x0 - 0.5 * table.x1 + 2 * ((table.x2 > 1) & (table.x3 > 0)) - 6.15
    return _add_labels(table, log_odds, rng)


GENERATORS = {
    "telecom": make_telecom_table,
    "linear": make_linear_table,
    "wide": make_wide_table,
    "smooth": make_smooth_table,
    "skewed": make_skewed_table,
    "cities": make_cities_table,
    "categories": make_categorical_table,
    "rare": make_imbalanced_table,
}


def resample_table(path, row_count, first_id=0):
    """Return a bootstrap sample of a CSV file, with jittered numbers and ids renumbered from `first_id`.

    It is suitable for measuring speed, but not accuracy.
    """
    rng = np.random.default_rng(7 + first_id)
    source = pd.read_csv(path, na_values=[" "], keep_default_na=False)
    sample = source.iloc[rng.integers(len(source), size=row_count)].reset_index(drop=True)
    for name in source:
        if pd.api.types.is_numeric_dtype(source[name]) and source[name].nunique() > 10:
            sample[name] = (sample[name] + rng.normal(0, source[name].std() * 0.3, row_count)).round(2)
        elif source[name].is_unique:
            sample[name] = "C" + (sample.index + first_id).astype(str).str.zfill(9)
    return sample
