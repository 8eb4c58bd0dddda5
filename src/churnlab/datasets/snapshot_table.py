"""From a history to the table that a model is trained on: labelled snapshots, and today's customers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from churnlab.core.exceptions import ChurnlabError
from churnlab.data.dataset import CURRENT_CUSTOMERS_DIRECTORY, Dataset
from churnlab.data.formatting import format_day
from churnlab.data.partitions import FilePartition, Partition
from churnlab.data.problem_spec import AsOf, TransactionSpec
from churnlab.data.row_batch import Array, RowBatch, sample_indices
from churnlab.data.schema import Column, Schema
from churnlab.data.timeline import RetentionPoint, SnapshotCounts, Timeline
from churnlab.datasets.problem import TrainingInputs
from churnlab.datasets.profiles import profile_logs
from churnlab.datasets.snapshot_screening import describe_built_columns
from churnlab.datasets.snapshots import SNAPSHOT_DATE, CustomerHistory
from churnlab.io.table_source import get_batch_size
from churnlab.preprocessing.preprocessor import attach_preprocessor
from churnlab.screening.table_screening import Selection

SCREENED_ROW_COUNT = 30_000  # the sample size for detecting nearly constant features


def build_snapshot_table(
    history: CustomerHistory,
    columns: list[Column],
    days: Array,
    as_of: AsOf,
    retention: list[RetentionPoint],
    inputs: TrainingInputs,
) -> Selection:
    """Write a labelled snapshot for each of `days`, and beside them the customers of the as-of date.

    `columns` are those of the records. Numeric ones are kept even if they are no features, since one may be
    campaign.customer_value.
    """
    spec, directory, source = history.spec, inputs.output_directory, inputs.source
    assert directory
    carried_names = [column.name for column in columns if column.is_feature or column.kind == "numeric"]
    built_names = [SNAPSHOT_DATE, *spec.built_features]
    partitions: list[Partition] = []
    labels, customers, summaries, samples = [], [], [], []
    for day in days:
        snapshot = history.build_labeled_snapshot(day, carried_names)
        partitions += _write_partitions(snapshot, directory, len(partitions))
        labels.append(snapshot.label)
        customers.append(snapshot.customer)
        summaries.append(SnapshotCounts(float(day), snapshot.size, int(snapshot.label.sum())))
        samples.append(
            snapshot.select(built_names).take(sample_indices(snapshot.size, SCREENED_ROW_COUNT // len(days)))
        )
    _check_test_snapshot(summaries[-1], spec.horizon)

    current = history.build_snapshot(as_of.day, carried_names)
    if not current.size:
        raise ChurnlabError(
            f"no customer is active on the as-of date, {format_day(as_of.day)}. Export the active customers too.",
            code="no-active-customers",
        )
    nonempty_summaries = [summary for summary in summaries if summary.customers]
    is_purchase_log = isinstance(spec, TransactionSpec)
    schema = Schema(
        columns=[
            *(column for column in columns if column.name not in built_names),
            *describe_built_columns(RowBatch.concat(samples), built_names),
        ],
        churn_labels=[],
        stay_labels=[],
        rare_labels=[],
        unlabelled_row_count=history.records.size - len(history.spells.row),
        skipped_row_count=source.skipped_row_counts.total(),
        duplicate_row_count=0,
        as_of=replace(as_of, column=SNAPSHOT_DATE),
        is_split_by_date=True,
        problem=replace(spec, logs=profile_logs(history, as_of.day)),
        timeline=Timeline(spec.horizon, as_of.day, current.size, nonempty_summaries, retention, is_purchase_log),
    )
    current_directory = directory / CURRENT_CUSTOMERS_DIRECTORY
    current_directory.mkdir(exist_ok=True)
    Dataset(_write_partitions(current, current_directory, 0)).save(current_directory, schema)
    customer_codes = np.unique(np.concatenate(customers), return_inverse=True)[1].astype(np.int32)
    dataset = attach_preprocessor(Dataset(partitions, np.concatenate(labels), customer_codes), schema)
    return Selection(dataset, schema, source.notes, source.skipped_row_counts, {}, [])


def _write_partitions(snapshot: RowBatch, directory: Path, first_index: int) -> Sequence[Partition]:
    batches = enumerate(snapshot.iter_slices(get_batch_size(len(snapshot.columns))), first_index)
    return [FilePartition.write(directory / f"snapshots-{index:05}.arrow", batch) for index, batch in batches]


def _check_test_snapshot(test: SnapshotCounts, horizon: int) -> None:
    if not 0 < test.leavers < test.customers:
        raise ChurnlabError(
            f"of the {test.customers:,} customers on {format_day(test.day)}, {test.leavers:,} churned in "
            f"{horizon} days, but the test snapshot needs both classes. Check data.as_of, or change the horizon.",
            code="single-class-test-snapshot",
        )
