"""The parsed table: its partitions, the label and customer code of each row, and its storage format."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from churnlab.core.filesystem import load_typed, save_typed
from churnlab.data.parallel import BatchCollection
from churnlab.data.partitions import ALL_ROWS, FilePartition, Partition
from churnlab.data.row_batch import Array, RowBatch, make_empty_array, sample_indices
from churnlab.data.schema import Schema

CURRENT_CUSTOMERS_DIRECTORY = "today"  # a subdirectory of a snapshot dataset: the customers on the as-of date


class BatchTransformer(Protocol):
    """What a dataset applies to each batch as it is loaded. `Preprocessor` implements it."""

    def list_inputs(self, names: Collection[str]) -> list[str]: ...

    def transform(self, batch: RowBatch, /) -> RowBatch: ...

    def keep_raw_dates(self) -> BatchTransformer: ...


@dataclass(frozen=True)
class DatasetIndex:
    """The content of a saved dataset's `index.json`."""

    schema: Schema
    row_counts: dict[str, int]  # by partition file name


@dataclass(frozen=True)
class Dataset:
    """A partitioned table. `label` and `customer` cover all its rows, and have the same meaning as in RowBatch."""

    partitions: Sequence[Partition]
    label: Array = field(default_factory=make_empty_array)
    customer: Array = field(default_factory=make_empty_array)
    preprocessor: BatchTransformer | None = None

    @staticmethod
    def open(directory: Path) -> tuple[Dataset, Schema]:
        """Return the dataset that is saved in `directory`, memory-mapped, and its schema."""
        index = load_typed(directory / "index.json", DatasetIndex)
        partitions = [FilePartition(count, directory.absolute() / name) for name, count in index.row_counts.items()]
        label, customer = (
            np.asarray(np.load(directory / name, mmap_mode="r")) for name in ("label.npy", "customer.npy")
        )
        return Dataset(partitions, label, customer), index.schema

    @property
    def with_raw_dates(self) -> Dataset:
        """The same dataset, with date columns loaded as days since 1970 instead of relative to the as-of date."""
        return replace(self, preprocessor=self.preprocessor and self.preprocessor.keep_raw_dates())

    def save(self, directory: Path, schema: Schema) -> None:
        """Write the labels, customer codes and index. The partition files must already be in `directory`."""
        np.save(directory / "label.npy", self.label)
        np.save(directory / "customer.npy", self.customer)
        row_counts = {
            partition.path.name: partition.row_count
            for partition in self.partitions
            if isinstance(partition, FilePartition)
        }
        save_typed(directory / "index.json", DatasetIndex(schema, row_counts))

    @property
    def row_count(self) -> int:
        return sum(partition.row_count for partition in self.partitions)

    def load_batches(self, names: Sequence[str], mask: Array | None = None) -> BatchCollection[RowBatch]:
        """Return lazy batches of the columns `names`, which are reloaded on each pass.

        `mask` is a boolean array of shape (row_count,) that selects rows; None selects all.
        """
        load = partial(
            _load_partition, self.preprocessor, self.preprocessor.list_inputs(names) if self.preprocessor else names
        )
        chunks, start = [], 0
        for partition in self.partitions:
            span = slice(start, start + partition.row_count)
            start = span.stop
            if mask is None or mask[span].any():
                packed_mask = None if mask is None else np.packbits(mask[span])
                chunks.append(partial(load, partition, self.label[span], self.customer[span], packed_mask))
        row_count = self.row_count if mask is None else int(mask.sum())
        return BatchCollection(chunks, row_count, on_disk=isinstance(self.partitions[0], FilePartition))

    def filter_rows(self, names: Sequence[str], mask: Array) -> Dataset:
        """Return the rows where `mask` is true, rewriting partition files in place. `names` must list all columns."""
        partitions, start = [], 0
        for partition in self.partitions:
            partition_mask = mask[start : start + partition.row_count]
            start += partition.row_count
            if partition_mask.all():
                partitions.append(partition)
                continue
            batch = RowBatch(partition.row_count, partition.load(names)).take(partition_mask).drop_unused_levels()
            if replacement := partition.replace_rows(batch):
                partitions.append(replacement)
        customer = np.unique(self.customer[mask], return_inverse=True)[1] if self.customer.size else self.customer
        return replace(self, partitions=partitions, label=self.label[mask], customer=customer)

    def sample_mask(self, sample_size: int, among: Array | None = None) -> Array:
        """Return a mask of at most `sample_size` rows, sampled deterministically from the mask `among` or all rows."""
        mask = np.zeros(self.row_count, bool)
        if among is None:
            mask[sample_indices(self.row_count, sample_size)] = True
        else:
            mask[np.flatnonzero(among)[sample_indices(int(among.sum()), sample_size)]] = True
        return mask

    def gather(self, names: Sequence[str], mask: Array | None = None) -> RowBatch:
        """Return the columns `names` of the rows in `mask` as one in-memory batch."""
        return RowBatch.concat(self.load_batches(names, mask).map(RowBatch.drop_unused_levels))


def _load_partition(
    preprocessor: BatchTransformer | None,
    names: Sequence[str],
    partition: Partition,
    label: Array,
    customer: Array,
    packed_mask: Array | None,
) -> Iterator[RowBatch]:
    """Yield a partition as one batch. `packed_mask` is a row mask from `np.packbits`, or None for all rows."""
    rows = ALL_ROWS if packed_mask is None else np.flatnonzero(np.unpackbits(packed_mask).view(bool))
    batch = RowBatch(partition.row_count, {}, label, customer).take(rows).with_columns(partition.load(names, rows))
    yield preprocessor.transform(batch) if preprocessor else batch
