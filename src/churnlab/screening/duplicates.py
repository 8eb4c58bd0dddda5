"""Grouping the rows of one customer: rows that share an id, and duplicate rows."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churnlab.data.dataset import Dataset
from churnlab.data.row_batch import Array, CategoricalArray, ColumnValues, RowBatch, make_empty_array

NULL_HASH = 0  # the hash of a missing id, and of a row that is not to be grouped
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing: 2⁶⁴ divided by the golden ratio

# Heuristic. A row that recurs more often than both is a common customer profile, such as a dormant account.
MAX_DUPLICATE_SHARE, MAX_DUPLICATE_COUNT = 0.02, 50
MAX_CHANCE_PAIR_COUNT = 3  # heuristic: so few identical pairs cannot be distinguished from chance
MAX_COLLISION_PROBABILITY = 0.75  # heuristic: a nearly constant column gives too few near-duplicates for an estimate
MIN_VARYING_COLUMN_COUNT = 3  # among fewer, a column that depends on another hides the near-duplicates
MIN_EXCESS_RATIO, MIN_EXCESS_Z = 2, 3  # heuristic: twice the chance count, plus three Poisson standard deviations
MIN_CONSISTENT_LABEL_SHARE = 0.5  # heuristic, of the identical pairs: true duplicates also share their label


def hash_values(values: ColumnValues, ignore_case: bool = False) -> Array:
    """Return a 64-bit hash of each cell, to find repeats without loading all cells. Missing values give NULL_HASH."""
    if isinstance(values, CategoricalArray):
        return hash_levels(values.levels, ignore_case).take(values.codes)
    numbers = values.astype(np.float64) + 0.0  # normalises −0.0
    return np.where(np.isnan(numbers), np.uint64(NULL_HASH), numbers.view(np.uint64) ^ HASH_MULTIPLIER)


def hash_levels(levels: Sequence[str] | pa.Array, ignore_case: bool = False) -> Array:
    """Return Σ byte × a pseudorandom weight for its position, modulo 2⁶⁴, for each trimmed level.

    Control groups are drawn from these hashes, so they must stay the same in every release.
    """
    strings = pc.utf8_trim_whitespace(levels if isinstance(levels, pa.Array) else pa.array(levels, pa.string()))
    _, offsets, data = (pc.utf8_lower(strings) if ignore_case else strings).cast(pa.large_string()).buffers()
    bounds = np.frombuffer(offsets, np.int64, len(strings) + 1)
    lengths = np.diff(bounds)
    positions = np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths)
    weights = mix_bits(np.arange(1, lengths.max(initial=0) + 2, dtype=np.uint64), rounds=4)
    prefix_sums = np.zeros(bounds[-1] + 1, np.uint64)
    np.cumsum(np.frombuffer(data or b"", np.uint8, bounds[-1]) * weights[positions], out=prefix_sums[1:])
    return np.diff(prefix_sums[bounds])


def mix_bits(keys: Array, rounds: int) -> Array:
    """Return the 64-bit `keys` after `rounds` xorshift-multiply steps."""
    for _ in range(rounds):
        keys = (keys ^ (keys >> np.uint64(32))) * HASH_MULTIPLIER
    return keys


def _hash_cells(batch: RowBatch) -> list[Array]:
    """Return the hashes of each column and of the label. A row's hash is their sum, so a column can be subtracted."""
    return [
        mix_bits(hash_values(values, ignore_case=True) + np.uint64(salt), rounds=2)
        for salt, values in enumerate([*batch.columns.values(), batch.label], 1)
    ]


def _hash_rows(batch: RowBatch) -> Array:
    return reduce(np.add, _hash_cells(batch))


def _hash_column(name: str, batch: RowBatch) -> Array:
    return hash_values(batch.columns[name])


def count_equal_pairs(values: Array) -> float:
    """Return the number of unordered pairs of equal elements, Σ n (n − 1) / 2 over the counts n of the values."""
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ (counts - 1) / 2)


def compute_collision_probability(values: Array) -> float:
    """Return the probability that two different rows, drawn at random, have the same value."""
    return count_equal_pairs(values) / max(len(values) * (len(values) - 1) / 2, 1)


def find_duplicated_columns(sample: RowBatch) -> list[str]:
    """Return the columns in which some rows duplicate others, or an empty list if there are no duplicates.

    They are all columns, or all but one, as when concatenated exports differ only in their date.
    """
    *column_hashes, label_hashes = _hash_cells(sample)
    hashes = dict(zip(sample.columns, column_hashes, strict=True))
    if len(hashes) < MIN_VARYING_COLUMN_COUNT:
        return []
    if _has_duplicates(column_hashes, label_hashes, sample.customer):
        return list(hashes)
    row_hashes = reduce(np.add, column_hashes)
    del hashes[max(hashes, key=lambda name: count_equal_pairs(row_hashes - hashes[name]))]
    return list(hashes) if _has_duplicates(list(hashes.values()), label_hashes, sample.customer) else []


def _has_duplicates(column_hashes: list[Array], label: Array, customer: Array) -> bool:
    """Return whether different customers have identical rows far more often than chance explains.

    By chance, rows that agree in all other columns would often differ in the remaining one. So m such near-duplicate
    pairs predict m p / (1 − p) identical pairs, where p is that column's collision probability, however the other
    columns depend on one another. All arrays have shape (rows,), but `customer` may be empty.
    """
    row_hashes = reduce(np.add, column_hashes)
    is_counted = _mask_first_occurrences(row_hashes, customer) & ~_mask_common_rows(row_hashes)
    identical_count = count_equal_pairs(row_hashes[is_counted])
    if identical_count <= MAX_CHANCE_PAIR_COUNT:
        return False
    ambiguous_hashes = np.intersect1d(row_hashes[label == label[0]], row_hashes[label != label[0]])
    duplicate_count = count_equal_pairs(row_hashes[is_counted & ~np.isin(row_hashes, ambiguous_hashes)])
    expected_counts = []
    for hashes in column_hashes:
        probability = compute_collision_probability(hashes)
        if probability < MAX_COLLISION_PROBABILITY:
            near_duplicate_count = count_equal_pairs((row_hashes - hashes)[is_counted]) - identical_count
            expected_counts.append(near_duplicate_count * probability / (1 - probability))
    if len(expected_counts) < MIN_VARYING_COLUMN_COUNT:
        return False
    chance_limit = MIN_EXCESS_RATIO * max(expected_counts) + MIN_EXCESS_Z * np.sqrt(max(expected_counts))
    return bool(duplicate_count > max(chance_limit, MIN_CONSISTENT_LABEL_SHARE * identical_count))


def _mask_common_rows(hashes: Array) -> Array:
    _, groups, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[groups] > max(MAX_DUPLICATE_COUNT, MAX_DUPLICATE_SHARE * len(hashes))


def _mask_first_occurrences(hashes: Array, customer: Array) -> Array:
    """Mask each customer's first row with each hash: unchanged monthly rows are no evidence of duplication."""
    is_first = np.zeros(len(hashes), bool)
    customer_keys = customer.astype(np.uint64) if customer.size else np.arange(len(hashes), dtype=np.uint64)
    is_first[np.unique(hashes + customer_keys * HASH_MULTIPLIER, return_index=True)[1]] = True
    return is_first


def group_by_id(dataset: Dataset, name: str) -> Array:
    """Return each row's group code by the id column `name`, or an empty array if no id repeats."""
    return factorize_hashes(np.concatenate(dataset.load_batches([name]).map(partial(_hash_column, name))))


def group_by_row(dataset: Dataset, names: Sequence[str]) -> Array:
    """Return each row's group code by the columns `names` and the label, or an empty array if no row repeats."""
    hashes = np.concatenate(dataset.load_batches(names).map(_hash_rows))
    hashes[_mask_common_rows(hashes)] = NULL_HASH
    return factorize_hashes(hashes)


def factorize_hashes(hashes: Array) -> Array:
    """Return a code for each of `hashes`, in order of first appearance, or an empty array if none repeats.

    Each NULL_HASH gets a separate code, and is overwritten in `hashes`.
    """
    ordered = np.sort(hashes)
    if not ((ordered[1:] == ordered[:-1]) & (ordered[1:] != NULL_HASH)).any():
        return make_empty_array()
    null_indices = np.flatnonzero(hashes == NULL_HASH)
    hashes[null_indices] = null_indices + 1
    return pc.dictionary_encode(pa.array(hashes)).indices.to_numpy()


def merge_groups(first: Array, second: Array) -> Array:
    """Return codes for the connected components of two groupings of the rows. An empty array groups nothing."""
    if not first.size or not second.size:
        return first if first.size else second
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    node_count = int(first.max()) + int(second.max()) + 2
    edges = coo_array((np.ones(len(first), bool), (first, second + first.max() + 1)), (node_count, node_count))
    return connected_components(edges, directed=False)[1][first]
