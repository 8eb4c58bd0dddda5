"""The train/test split, and the assignment of training rows to cross-validation folds."""

import hashlib
from dataclasses import dataclass
from math import ceil

import numpy as np

from churnlab.core.config import SplitParams
from churnlab.core.exceptions import ChurnlabError
from churnlab.data.dataset import Dataset
from churnlab.data.problem_spec import SnapshotSpec
from churnlab.data.row_batch import Array
from churnlab.data.schema import Schema, SplitMethod, SplitSummary

FOLD_COUNT = 5  # scikit-learn's default
# A row's fold is a number from 1 to FOLD_COUNT, or one of these codes.
TEST = -2
UNSAMPLED = -1  # outside the training sample, so it trains only the final model
TRAIN_ONLY = 0  # in the training sample but never held out, like the first period of a split by date

# The training sample is held in memory. Its size meets both heuristic targets, unless that exceeds the budget.
SAMPLE_ROWS = 100_000
SAMPLE_MINORITY_ROWS = 5_000
SAMPLE_CELLS = 20_000_000  # 160 MB of float64
MIN_DISTINCT_DATES = 4  # one for the test set, and three for two folds


@dataclass(frozen=True)
class SplitInput:
    """The properties of a dataset that determine its split."""

    label: Array  # shape (n_rows,)
    customer: Array  # each row's customer code; empty unless customers have several rows
    dates: Array | None  # each row's date, or None for a random split
    column_count: int  # without the columns that the SQL transform derives
    horizon: int | None = None  # for snapshots, the days after a row's date that its label covers

    @staticmethod
    def from_dataset(dataset: Dataset, schema: Schema, by_date: str | None = None) -> SplitInput:
        """Read the labels, customers and dates. `by_date` is the column that split.by_date names, if any."""
        date_column = schema.find_by_role("as_of") if schema.is_split_by_date else None
        horizon = schema.problem.horizon if isinstance(schema.problem, SnapshotSpec) else None
        if by_date and not horizon:
            date_column = schema.resolve_numeric_column(by_date, "split.by_date", ["date", "numeric"])
        dates = dataset.with_raw_dates.gather([date_column]).get_numeric(date_column) if date_column else None
        if dates is not None and not (by_date or horizon):
            dates = np.floor(dates) if len(np.unique(np.floor(dates))) >= MIN_DISTINCT_DATES else None
        column_count = len(schema.columns) - (len(schema.sql_transform.derived) if schema.sql_transform else 0)
        return SplitInput(dataset.label, dataset.customer, dates, column_count, horizon)


def assign_folds(split_input: SplitInput, params: SplitParams) -> Array:
    """Return each row's fold number or code, as int8 of shape (n_rows,).

    Dated rows are split chronologically. Other rows are split at random, keeping each customer's rows together.
    """
    if split_input.dates is not None and split_input.horizon:
        folds = _split_snapshots(split_input.dates, split_input.horizon)
    elif split_input.dates is not None:
        folds = _split_by_date(split_input.dates, params.test_size)
    elif split_input.customer.size:
        has_churned = np.bincount(split_input.customer, split_input.label) > 0
        folds = _split_randomly(has_churned.astype(np.int8), params)[split_input.customer]
    else:
        folds = _split_randomly(split_input.label, params)
    _check_class_counts(split_input, folds, params)
    return _mark_unsampled_rows(folds, split_input)


def assign_all_to_training(split_input: SplitInput) -> Array:
    """Return fold codes that assign every row to training. On a large table, rows outside the sample are UNSAMPLED."""
    return _mark_unsampled_rows(np.full(len(split_input.label), TRAIN_ONLY, np.int8), split_input)


def summarize_split(split_input: SplitInput, folds: Array, data_hash: str) -> SplitSummary:
    """Return the split's counts, and a fingerprint of `data_hash`, the folds and the labels."""
    is_test, customer = folds == TEST, split_input.customer
    is_grouped = bool(customer.size)
    method: SplitMethod = "by customer" if is_grouped else "at random"
    shared_customer_count = len(np.intersect1d(customer[is_test], customer[~is_test])) if is_grouped else 0
    folds_and_labels = (2 * folds + split_input.label).tobytes()
    return SplitSummary(
        method=method if split_input.dates is None else "by date",
        rows=len(folds),
        churners=int(split_input.label.sum()),
        customers=int(customer.max()) + 1 if is_grouped else len(folds),
        training_rows=int((~is_test).sum()),
        test_rows=int(is_test.sum()),
        sampled_rows=int((folds >= TRAIN_ONLY).sum()),
        customers_on_both_sides=shared_customer_count,
        data=data_hash,
        fingerprint=hashlib.sha256(data_hash.encode() + folds_and_labels).hexdigest()[:16],
    )


def _split_randomly(label: Array, params: SplitParams) -> Array:
    """Return stratified folds, with exactly the test rows of scikit-learn's `train_test_split`.

    Importing that function takes a second, and calling it takes over 1 GB for 20 million rows.
    """
    random, test_count = np.random.RandomState(params.seed), ceil(params.test_size * len(label))
    if params.stratify:
        class_counts = np.bincount(label, minlength=2)
        training_counts = _allocate_proportionally(class_counts, len(label) - test_count, random)
        permutations = [random.permutation(count) for count in class_counts]
        indices_by_class = [
            np.flatnonzero(label == value)[permutations[value][: training_counts[value]]] for value in (0, 1)
        ]
    else:
        training_indices = random.permutation(len(label))[test_count:]
        indices_by_class = [training_indices[label[training_indices] == value] for value in (0, 1)]
    folds = np.full(len(label), TEST, np.int8)
    # The indices are shuffled, so round-robin assignment, one class after the other, gives stratified folds.
    fold_cycle = np.tile(np.arange(1, FOLD_COUNT + 1, dtype=np.int8), len(label) // FOLD_COUNT + 1)
    for indices in indices_by_class:
        folds[indices] = fold_cycle[: len(indices)]
        fold_cycle = fold_cycle[len(indices) :]
    return folds


def _allocate_proportionally(counts: Array, total: int, random: np.random.RandomState) -> Array:
    """Divide `total` in proportion to two `counts` by the largest remainder method, breaking a tie at random."""
    quotas = counts / counts.sum() * total
    allocation, remainders = np.floor(quotas).astype(int), quotas % 1
    if allocation.sum() < total:
        largest = np.flatnonzero(remainders == remainders.max())
        allocation[random.choice(largest, total - allocation.sum(), replace=False)] += 1
    return allocation


def _split_by_date(dates: Array, test_size: float) -> Array:
    """Return chronological folds. Rows of one date stay together, and rows with a missing date count as the oldest."""
    dates = np.nan_to_num(dates, nan=-np.inf)
    distinct_dates, row_counts = np.unique(dates, return_counts=True)
    if (date_count := np.isfinite(distinct_dates).sum()) < MIN_DISTINCT_DATES:
        raise ChurnlabError(
            f"split.by_date needs at least {MIN_DISTINCT_DATES} distinct dates, but its column has {date_count}. "
            "Set it to another column, or to null.",
            code="too-few-dates",
        )
    earlier_counts = np.cumsum(row_counts) - row_counts
    training_count = len(dates) - ceil(test_size * len(dates))
    first_test_index = max(MIN_DISTINCT_DATES - 1, int(np.abs(earlier_counts - training_count).argmin()))
    periods = earlier_counts[:first_test_index] * (FOLD_COUNT + 1) // earlier_counts[first_test_index]
    fold_by_date = np.full(len(distinct_dates), TEST, np.int8)
    fold_by_date[:first_test_index] = np.unique(periods, return_inverse=True)[1]
    return fold_by_date[np.searchsorted(distinct_dates, dates)]


def _split_snapshots(dates: Array, horizon: int) -> Array:
    """Return chronological folds, with the newest snapshot date as the test set.

    A fold trains on dates at least `horizon` days before it, so the oldest dates cannot be held out.
    """
    distinct_dates, row_counts = np.unique(dates, return_counts=True)
    training_dates = distinct_dates[:-1]
    cumulative_counts = np.append(0, np.cumsum(row_counts))
    available_counts = cumulative_counts[np.searchsorted(distinct_dates, training_dates - horizon, "right")]
    min_training_count = max(1, min(row_counts[:-1].sum() // (FOLD_COUNT + 1), available_counts[-1]))
    held_out = np.flatnonzero(available_counts >= min_training_count)
    fold_by_date = np.append(np.full(len(training_dates), TRAIN_ONLY), TEST).astype(np.int8)
    fold_by_date[held_out] = 1 + np.arange(len(held_out)) * min(FOLD_COUNT, len(held_out)) // max(len(held_out), 1)
    return fold_by_date[np.searchsorted(distinct_dates, dates)]


def _check_class_counts(split_input: SplitInput, folds: Array, params: SplitParams) -> None:
    """Raise ChurnlabError unless each class has a test row and FOLD_COUNT training rows."""
    label = split_input.label
    test_label, training_label = label[folds == TEST], label[folds != TEST]
    minority_count = min(training_label.sum(), len(training_label) - training_label.sum())
    if 0 < test_label.sum() < len(test_label) and minority_count >= FOLD_COUNT:
        return
    requirement = f"each class needs {FOLD_COUNT} training rows and 1 test row"
    if split_input.horizon:
        raise ChurnlabError(
            f"{training_label.sum():,} of the {len(training_label):,} training snapshots are labelled as churned, and "
            f"{requirement}. Export more history, or change history.horizon.",
            code="too-few-of-a-class",
        )
    alternative = "use more rows" if params.stratify else "set split.stratify"
    if split_input.dates is not None:
        alternative = "check the date column of the split"
    raise ChurnlabError(
        f"split.test_size {params.test_size} leaves too few rows of one class: {label.sum():,} of {len(label):,} "
        f"churned, and {requirement}. Change it, or {alternative}.",
        code="too-few-of-a-class",
    )


def _mark_unsampled_rows(folds: Array, split_input: SplitInput) -> Array:
    """Restrict the folds of a large table to a sample of whole customers. Modify `folds` in place, and return it.

    The sample depends on the training rows alone.
    """
    is_training = folds != TEST
    row_count, positive_count = int(is_training.sum()), int(split_input.label[is_training].sum())
    minority_count = min(positive_count, row_count - positive_count)
    target_size = max(SAMPLE_ROWS, SAMPLE_MINORITY_ROWS * row_count / minority_count)
    sample_fraction = min(target_size, SAMPLE_CELLS / split_input.column_count) / row_count
    if sample_fraction >= 1:
        return folds
    is_unsampled = np.random.default_rng(0).random(row_count, np.float32) >= sample_fraction
    if split_input.customer.size:  # All of a customer's rows follow the random draw of the first.
        customer = split_input.customer[is_training]
        first_row_indices = np.full(customer.max() + 1, row_count)
        np.minimum.at(first_row_indices, customer, np.arange(row_count))
        is_unsampled = is_unsampled[first_row_indices[customer]]
    folds[is_training] = np.where(is_unsampled, UNSAMPLED, folds[is_training])
    return folds
