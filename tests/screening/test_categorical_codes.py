"""Integer columns are read as categorical codes or as amounts, by their name and their histogram."""

import numpy as np
from screening_support import parametrize_boundaries
from support import make_dataset

from churnlab.screening.categorical_codes import are_categorical_codes

IRREGULAR_STEPS = [100, 300, 900]


@parametrize_boundaries(code_count=(3, 2))
def test_a_nominal_name_needs_three_values(options, expected):
    assert are_categorical_codes("region", np.arange(100.0) % options["code_count"] + 1) == expected


def make_codes(code_count=20, rows_per_code=100, round_count=0, steps=IRREGULAR_STEPS):
    codes = np.cumsum(np.resize(steps, code_count)) + (np.arange(code_count) >= round_count)
    return np.repeat(codes, rows_per_code).astype(float)


@parametrize_boundaries(code_count=(10, 9), rows_per_code=(10, 9), round_count=(10, 11))
def test_codes_are_many_frequent_and_not_round(options, expected):
    assert are_categorical_codes("x", make_codes(**options)) == expected


@parametrize_boundaries(deviation=(27, 23))
def test_codes_have_uneven_steps(options, expected):
    steps = [100, 100 + options["deviation"], 100 - options["deviation"]]
    assert are_categorical_codes("x", make_codes(steps=steps)) == expected


@parametrize_boundaries(even_count=(14, 15))
def test_a_grid_may_lack_a_few_values(options, expected):
    steps = np.where(np.arange(21) <= options["even_count"], 100, 300)
    assert are_categorical_codes("x", make_codes(code_count=21, steps=steps)) == expected


@parametrize_boundaries(step=(2, 2.2))
def test_dense_codes_may_have_even_steps(options, expected):
    assert are_categorical_codes("x", np.repeat(1 + np.round(options["step"] * np.arange(50)), 100)) == expected


@parametrize_boundaries(low_count=(270, 325))
def test_consecutive_codes_have_a_rough_histogram(options, expected):
    assert are_categorical_codes("x", np.repeat(np.arange(1.0, 21), [1000, options["low_count"]] * 10)) == expected


def test_unordered_integers_become_levels(project):
    random, row_count = np.random.default_rng(7), 1500
    frequencies = random.dirichlet(np.full(80, 0.2))
    codes = {
        "programme": random.choice([33, 171, 8014, 9003, 9070, 9085, 9119, 9147, 9238, 9254, 9556, 9773], row_count),
        "broker": random.choice(80, row_count, p=frequencies) + 1,
        "region": random.integers(1, 5, row_count),
        "tier": random.integers(1, 5, row_count),
    }
    amounts = {
        "visits_store": random.poisson(3, row_count),
        "a": random.poisson(9, row_count),
        "b": random.geometric(0.1, row_count),
        "c": random.integers(1, 30, row_count) * 12,
        "d": (random.integers(1, 30, row_count) * 30.44).round(),
        "e": random.choice([9, 15, 19, 29, 35, 49, 60, 79, 120, 149, 250], row_count),
        "f": 2 ** random.integers(0, 12, row_count),
        "g": random.integers(18, 80, row_count),
    }
    project.read(make_dataset(row_count).assign(**codes, **amounts), {"features.categorical": ["tier"]})
    assert {name for name, role in project.roles.items() if role == "categorical"} == set(codes)
