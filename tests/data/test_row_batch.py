"""Row batches, their storage in partitions, and outlier ranges."""

import numpy as np
import pytest

from churnlab.data.outliers import find_inlier_range
from churnlab.data.partitions import FilePartition
from churnlab.data.row_batch import CategoricalArray, RowBatch


def test_a_balanced_sample_keeps_the_minority_class():
    random = np.random.default_rng(0)
    label = (random.random(10_000) < 0.02).astype(np.int8)
    sample = RowBatch(10_000, {"row": np.arange(10_000)}, label).sample_balanced(1000)
    assert sample.size == 1000
    assert sample.label.sum() == label.sum()
    assert (label[sample.columns["row"]] == sample.label).all()


@pytest.mark.parametrize("copy_count", [1, 4])
def test_the_design_effect_of_exact_copies_is_their_number(copy_count):
    random = np.random.default_rng(0)
    deviations = random.normal(size=500).repeat(copy_count)
    batch = RowBatch(len(deviations), {}, customer=np.arange(500).repeat(copy_count))
    assert batch.compute_design_effect(deviations) == pytest.approx(copy_count)


@pytest.mark.parametrize(
    "numbers", [[29.85, -3.5], [127, -128, 128], [2**31, 1], [0.12345, 1], [np.nan, 7], [0.1 + 0.2]]
)
def test_numbers_round_trip_through_a_file_exactly(tmp_path, numbers):
    values = np.array([1.0] * 200 + numbers)
    partition = FilePartition.write(tmp_path / "part.arrow", RowBatch(len(values), {"x": values}))
    np.testing.assert_array_equal(partition.load(["x"])["x"], values)


def test_the_inlier_range_excludes_only_extreme_outliers():
    random = np.random.default_rng(0)
    amounts = random.gamma(2, 50, 1000)
    assert find_inlier_range(np.append(amounts, [1e12, -1e6, np.nan])) == (amounts.min(), amounts.max())
    assert find_inlier_range(np.append(np.zeros(9000), amounts[:30])) == (0, amounts[:30].max())


@pytest.mark.parametrize("variants", [["basic", "Basic"], ["Basic", "basic"]])
def test_a_tie_between_level_variants_is_independent_of_their_order(variants):
    assert CategoricalArray(np.array([0, 1]), variants).merge_levels().levels == ["Basic"]
