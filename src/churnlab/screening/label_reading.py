"""Reading a table source into a dataset with a 0/1 label for each row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from churnlab.core.exceptions import ChurnlabError
from churnlab.data import lexicon
from churnlab.data.column_format import ColumnFormat
from churnlab.data.dataset import Dataset
from churnlab.data.partitions import FilePartition, InMemoryPartition, Partition
from churnlab.data.row_batch import Array, RowBatch
from churnlab.io.column_parsing import parse_column, to_categorical
from churnlab.io.scan import ParsedBatch, TableScan
from churnlab.io.table_source import SourceOpener, TableSource
from churnlab.io.type_inference import InferenceOptions, InferredColumn, has_numeric_dates, infer_column_kind
from churnlab.preprocessing.sentinels import is_valid_day
from churnlab.screening.labels import ClassLabels, has_only_positive_labels, resolve_class_labels, to_label_key

MAX_CLASS_COUNT = 1_000  # heuristic: a column with more is an id or an amount


@dataclass(frozen=True)
class LabeledDataset:
    """A labelled dataset, with its inferred column formats and the number of rows that were dropped as unlabelled."""

    dataset: Dataset
    columns: dict[str, InferredColumn]
    classes: ClassLabels
    unlabeled_count: int


@dataclass(frozen=True)
class StoredBatch:
    """The labelled rows of one batch."""

    partition: Partition | None  # None if no row has a label
    label_counts: Counter[str]
    unlabeled_count: int


def read_labeled_table(
    reopen: SourceOpener,
    target: str,
    positive: Sequence[str] | None,
    output_directory: Path | None,
    source: TableSource,
    options: InferenceOptions,
) -> LabeledDataset:
    """Read the rows of `source` that have a label in the column `target`. `positive` is data.positive.

    The partitions are written to `output_directory`, or held in memory if it is None.
    """
    names = {name: name for name in source.names}
    scan = TableScan(
        names, options, partial(_store_batch, target, output_directory), partial(_find_labeled_rows, target)
    )
    batches, columns = scan.run(source, reopen, list)
    if any(batch.unlabeled_count for batch in batches) and has_only_positive_labels(_count_labels(batches), positive):
        batches, columns = replace(scan, row_filter=None).run(reopen(), reopen, list)
    classes = resolve_class_labels(target, _count_labels(batches), positive)
    partitions = [batch.partition for batch in batches if batch.partition]
    label = np.concatenate(Dataset(partitions).load_batches([target]).map(partial(_encode_labels, target, classes)))
    return LabeledDataset(Dataset(partitions, label), columns, classes, sum(batch.unlabeled_count for batch in batches))


def read_dated_records(
    reopen: SourceOpener, dates: Sequence[str], source: TableSource, options: InferenceOptions
) -> LabeledDataset:
    """Read dated records into memory, with the columns `dates` as dates. A row is positive if it has `dates[0]`."""
    options = replace(
        options,
        categorical_columns=options.categorical_columns - set(dates),
        required_kinds=dict.fromkeys(dates, "date"),
    )
    scan = TableScan({name: name for name in source.names}, options, attrgetter("batch"))
    batches, columns = scan.run(source, reopen, list)
    label = np.concatenate([is_valid_day(batch.get_numeric(dates[0])) for batch in batches]).astype(np.int8)
    dataset = Dataset([InMemoryPartition(batch.size, batch.columns) for batch in batches], label)
    return LabeledDataset(dataset, columns, ClassLabels([], []), 0)


def _find_labeled_rows(target: str, cells: pa.Table) -> Array | None:
    """Return the indices of the rows that have a label, or None if all do."""
    labels = to_categorical(cells[target])
    if len(labels.levels) > MAX_CLASS_COUNT:
        raise ChurnlabError(
            f"{target!r} has over {MAX_CLASS_COUNT:,} classes. Set data.target to a column of churn labels.",
            code="too-many-classes",
        )
    is_label = np.array([bool(to_label_key(str(level))) for level in labels.levels])
    return None if is_label.all() else np.flatnonzero(is_label[labels.codes])


def is_date_target(name: str, cells: pa.ChunkedArray) -> bool:
    """Return whether the target column `name` holds end dates rather than labels."""
    _, statistics = parse_column(name, cells, ColumnFormat("categorical"))
    return infer_column_kind(name, statistics) == "date" or (
        has_numeric_dates(statistics) and lexicon.END.matches(name)
    )


def _store_batch(target: str, output_directory: Path | None, parsed: ParsedBatch) -> StoredBatch:
    batch, unlabeled_count = parsed.batch, parsed.cells.num_rows - parsed.batch.size
    if not batch.size:
        return StoredBatch(None, Counter(), unlabeled_count)
    partition = (
        FilePartition.write(output_directory / f"part-{parsed.sort_key}.arrow", batch)
        if output_directory
        else InMemoryPartition(batch.size, batch.columns)
    )
    label_counts = Counter({level: count for _, level, count in batch.get_categorical(target).iter_level_counts()})
    return StoredBatch(partition, label_counts, unlabeled_count)


def _count_labels(batches: list[StoredBatch]) -> Counter[str]:
    return sum((batch.label_counts for batch in batches), Counter())


def _encode_labels(target: str, classes: ClassLabels, batch: RowBatch) -> Array:
    labels, positive_keys = batch.get_categorical(target), set(map(to_label_key, classes.positive))
    return np.array([to_label_key(str(level)) in positive_keys for level in labels.levels], np.int8).take(labels.codes)
