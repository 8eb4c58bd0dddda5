"""Duplicate rows are grouped into one fold, and rows that are identical by chance are not."""

import re

import numpy as np
import pandas as pd
import pytest
from screening_support import has_one_fold_per_key, make_batch, make_mask, parametrize_boundaries
from sklearn.model_selection import train_test_split
from support import add_labels, make_dataset

from churnlab.model.splitting import TEST
from churnlab.screening.duplicates import find_duplicated_columns


@pytest.mark.slow
@pytest.mark.parametrize("ids", [{}, {"customer_id": [f"C{row}" for row in range(1000)]}], ids=["no ids", "new ids"])
def test_duplicates_share_a_fold_and_are_counted(project, ids):
    noise = make_dataset(200, slopes=[0] * 12)
    duplicates = pd.concat([noise] * 5).sample(frac=1, random_state=0)
    project.run(duplicates.assign(**ids), through="report")
    assert has_one_fold_per_key(project, duplicates.index)
    assert project.findings["cv"]["roc_auc"] < 0.62
    assert project.findings["table"]["copied_rows"] == 800
    assert re.search(r"(cop|duplicate).*\b800\b", (project / "reports/report.md").read_text(), re.IGNORECASE)


@pytest.mark.parametrize("column_count", [3, 6, 9])
def test_rows_that_are_identical_by_chance_split_as_in_scikit_learn(project, column_count):
    random = np.random.default_rng(11)
    table = pd.DataFrame(random.integers(0, 3, (3000, column_count))).add_prefix("x").eval("twin = x0 + x1")
    table = add_labels(table, table.x0 - 2, random)
    assert table.duplicated().sum() > 50
    _, test = train_test_split(table.index, test_size=0.2, random_state=4, stratify=table.churn)
    assert set(np.flatnonzero(project.run(table, through="split").folds == TEST)) == set(test)


def test_a_common_customer_profile_is_not_a_duplicate(project):
    table = make_dataset(2000)
    table.iloc[:400] = 0
    assert project.run(table).findings["table"]["copied_rows"] == 0


def test_concatenated_exports_are_duplicates(project):
    table = make_dataset(200, slopes=[0.3] * 6)
    stacked = pd.concat([table.assign(exported=f"2024-0{month}-01") for month in range(1, 6)])
    assert has_one_fold_per_key(project.run(stacked, through="split"), stacked.index)


@pytest.mark.slow
def test_duplicates_count_as_one_customer_for_the_minimum_group_size(project):
    random = np.random.default_rng(11)
    table = make_dataset(500).assign(town=random.choice(["North", "South"], 500))
    project.run(pd.concat([table, *[table[:1].assign(town="Lone Farm")] * 15]), through="report")
    assert not any(b"Lone" in content for content in project.read_files("reports").values())


def test_new_customers_with_default_values_are_not_duplicates(project):
    random = np.random.default_rng(11)
    table = make_dataset(2000)
    table.loc[:599, ["x0", "x1", "x2"]] = 0
    table.loc[:599, "x3"] = random.integers(0, 20, 600)
    assert project.run(table).findings["table"]["copied_rows"] == 0


def make_sample(
    duplicate_count=20, column_count=3, flag_share=0.5, mislabeled_count=0, near_duplicate_count=0, row_count=1000
):
    """Unique rows whose last column is a flag, and copies of the first ones. A near-duplicate has the other flag."""
    rows = np.column_stack([*[np.arange(row_count)] * (column_count - 1), make_mask(row_count, flag_share)])
    copies = rows[: duplicate_count + near_duplicate_count].copy()
    copies[duplicate_count:, -1] ^= 1
    label = np.append(np.zeros(row_count), np.arange(len(copies)) < mislabeled_count)
    return make_batch({f"x{index}": values for index, values in enumerate(np.vstack([rows, copies]).T)}, label)


@parametrize_boundaries(duplicate_count=(4, 3), column_count=(3, 2), flag_share=(0.16, 0.135), mislabeled_count=(9, 10))
def test_duplicates_need_enough_pairs_varying_columns_and_equal_labels(options, expected):
    assert bool(find_duplicated_columns(make_sample(**options))) == expected


@parametrize_boundaries(duplicate_count=(46, 42))
def test_duplicates_must_exceed_the_count_that_near_duplicates_predict(options, expected):
    assert bool(find_duplicated_columns(make_sample(near_duplicate_count=16, **options))) == expected


@pytest.mark.parametrize(("row_count", "max_repeat_count"), [(1000, 50), (5000, 100)])
def test_a_very_frequent_row_is_not_a_duplicate(row_count, max_repeat_count):
    def has_duplicates(repeat_count):
        values = np.maximum(np.arange(row_count), repeat_count - 1)
        return bool(find_duplicated_columns(make_batch(dict.fromkeys("abc", values), np.zeros(row_count))))

    assert has_duplicates(max_repeat_count)
    assert not has_duplicates(max_repeat_count + 1)
