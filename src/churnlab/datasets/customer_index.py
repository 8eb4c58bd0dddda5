"""Map the ids of an event log to the customers of a table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churnlab.data.row_batch import Array, RowBatch
from churnlab.screening.duplicates import NULL_HASH, hash_levels

UNKNOWN_CUSTOMER = -1


@dataclass(frozen=True)
class CustomerIndex:
    """A lookup table from hashed ids to customer codes."""

    keys: Array  # sorted
    customers: Array  # the code for each key
    ignore_case: bool

    @staticmethod
    def from_records(records: RowBatch, id_column: str, ignore_case: bool = False) -> CustomerIndex:
        """Index the customers of `records` by `id_column`.

        `ignore_case` has no effect if two ids of `records` differ only in letter case.
        """
        customer = records.customer if records.customer.size else np.arange(records.size)
        keys, first_rows = np.unique(hash_row_ids(records, id_column), return_index=True)
        if ignore_case:
            folded_keys, folded_rows = np.unique(hash_row_ids(records, id_column, ignore_case), return_index=True)
            if ignore_case := len(folded_keys) == len(keys):
                keys, first_rows = folded_keys, folded_rows
        has_id = keys != NULL_HASH
        return CustomerIndex(keys[has_id], customer[first_rows[has_id]], ignore_case)

    def find_customers(self, ids: Sequence[str] | pa.Array) -> Array:
        """Return the customer code of each id, or UNKNOWN_CUSTOMER."""
        return look_up_sorted(self.keys, self.customers, hash_ids(ids, self.ignore_case), UNKNOWN_CUSTOMER)


def look_up_sorted(sorted_keys: Array, values: Array, keys: Array, default: float) -> Array:
    """Return the entry of `values` for each of `keys`, or `default` for a key that is not in `sorted_keys`."""
    indices = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[indices] == keys, values[indices], default)


def hash_row_ids(batch: RowBatch, id_column: str, ignore_case: bool = False) -> Array:
    """Return the hash of each row's id."""
    ids = batch.get_categorical(id_column)
    return hash_ids(ids.levels, ignore_case).take(ids.codes)


def hash_ids(ids: Sequence[str] | pa.Array, ignore_case: bool = False) -> Array:
    """Return the hash of each id.

    00123, 123 and 123.0 have the same hash, since a spreadsheet may have reformatted one file and not the other.
    """
    strings = ids if isinstance(ids, pa.Array) else pa.array(ids, pa.string())
    return hash_levels(pc.replace_substring_regex(strings, r"^\s*0*([0-9]+)(\.0+)?\s*$", r"\1"), ignore_case)
