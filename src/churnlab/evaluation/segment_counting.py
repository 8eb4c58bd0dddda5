"""Exact counts of rows and churners on the whole table, so that a user can reproduce each figure from their file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from churnlab.data.dataset import Dataset
from churnlab.data.row_batch import Array, RowBatch
from churnlab.evaluation.explanation import ChurnCount
from churnlab.model.rules import Rule


@dataclass(frozen=True)
class SegmentCounter:
    """Counts the rows of a dataset that match rules."""

    dataset: Dataset

    @property
    def total(self) -> ChurnCount:
        return ChurnCount(self.dataset.row_count, int(self.dataset.label.sum()))

    def count(self, rules: Sequence[Rule]) -> list[ChurnCount]:
        """Return the rows and churners that match each of `rules`, in one pass over the dataset."""
        if not rules:
            return []
        totals = self.dataset.load_batches(get_rule_columns(rules)).sum(partial(_count_batch, rules))
        return [ChurnCount(row_count, churner_count) for row_count, churner_count in totals.tolist()]


def get_rule_columns(rules: Sequence[Rule]) -> list[str]:
    """Return the distinct columns that `rules` read."""
    return list(dict.fromkeys(column for rule in rules for column in rule.columns))


def _count_batch(rules: Sequence[Rule], batch: RowBatch) -> Array:
    """Return row and churner counts of shape (rules, 2). A condition that rules share is evaluated once."""
    conditions = {condition for rule in rules for condition in rule.conditions}
    bitsets = {condition: pack_bits(condition.evaluate(batch)) for condition in conditions}
    matches = np.array([reduce(np.bitwise_and, map(bitsets.__getitem__, rule.conditions)) for rule in rules])
    return np.column_stack([count_bits(matches), count_bits(matches & pack_bits(batch.label == 1))])


def pack_bits(mask: Array) -> Array:
    """Return a boolean `mask` of shape (..., n) as uint64 bitsets of shape (..., ⌈n / 64⌉)."""
    packed = np.packbits(mask, axis=-1)
    padding = np.zeros((*packed.shape[:-1], -packed.shape[-1] % 8), np.uint8)
    return np.concatenate([packed, padding], axis=-1).view(np.uint64)


def count_bits(bitsets: Array) -> Array:
    """Return the number of set bits along the last axis."""
    return np.bitwise_count(bitsets).sum(axis=-1, dtype=np.int64)
