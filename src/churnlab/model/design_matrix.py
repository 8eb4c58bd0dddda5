"""The design matrix: the terms of all encoders for a batch of rows, stored with shape (n_terms, n_rows)."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from churnlab.data.parallel import BatchCollection, InMemoryChunk
from churnlab.data.row_batch import Array, RowBatch
from churnlab.preprocessing.encoders import TermEncoder

SLICE_CELLS = 1 << 19  # 4 MB of float64, so that a slice stays in the CPU cache
MIN_SLICE_ROWS = 4096  # heuristic: with fewer rows, interpreter overhead dominates
# Heuristic: above both, a sparse product is faster than a dense one, even with the time to import SciPy.
DENSE_MAX_TERMS, DENSE_MAX_TERMS_PER_ENCODER = 200, 12
SPARSE_SLICE_ROWS = 32_768  # heuristic: with fewer rows, summing the dense Hessians of the slices dominates
MAX_CACHED_CELLS = 20_000_000  # 160 MB, which holds a fold of the largest training sample


class DesignSlice(NamedTuple):
    """A slice of the design matrix, with its labels."""

    terms: Any  # shape (n_terms, n_rows); a SciPy sparse array if nearly all terms are dummy variables
    label: Array  # shape (n_rows,)


def count_terms(encoders: Sequence[TermEncoder]) -> int:
    """Return the number of terms of all `encoders`, without the intercept."""
    return sum(len(encoder.terms) for encoder in encoders)


def get_term_slices(encoders: Sequence[TermEncoder]) -> list[slice]:
    """Return the index range of each encoder's terms in the design matrix."""
    boundaries = accumulate((len(encoder.terms) for encoder in encoders), initial=0)
    return [slice(start, stop) for start, stop in pairwise(boundaries)]


def get_slice_row_count(term_count: int) -> int:
    """Return the number of rows in one slice of a dense design matrix."""
    return max(MIN_SLICE_ROWS, SLICE_CELLS // (term_count + 1))


def is_sparse(encoders: Sequence[TermEncoder]) -> bool:
    """Return whether the design matrix of `encoders` is stored as a sparse array."""
    return count_terms(encoders) > max(DENSE_MAX_TERMS, DENSE_MAX_TERMS_PER_ENCODER * len(encoders))


def encode_batch(encoders: Sequence[TermEncoder], batch: RowBatch) -> Array:
    """Return the dense design matrix of `batch`, of shape (n_terms, n_rows)."""
    matrix = np.empty((count_terms(encoders), batch.size))
    for encoder, term_slice in zip(encoders, get_term_slices(encoders), strict=True):
        encoder.write(batch, matrix[term_slice])
    return matrix


def build_design_matrix(
    encoders: Sequence[TermEncoder], batches: BatchCollection[RowBatch]
) -> BatchCollection[DesignSlice]:
    """Return the design matrix in slices. A small one is cached in memory, and a large one is encoded on each pass."""
    matrices = batches.derive(partial(_encode_slices, encoders))
    cells_per_row = 2 * len(encoders) if is_sparse(encoders) else count_terms(encoders)
    if batches.on_disk or batches.row_count * cells_per_row > MAX_CACHED_CELLS:
        return matrices
    cached = [matrix for chunk in matrices.chunks for matrix in chunk()]
    return BatchCollection([InMemoryChunk(cached)], batches.row_count)


def _encode_slices(encoders: Sequence[TermEncoder], batch: RowBatch) -> Iterator[DesignSlice]:
    if is_sparse(encoders):
        encode, slice_size = _encode_sparse, SPARSE_SLICE_ROWS
    else:
        encode, slice_size = encode_batch, get_slice_row_count(count_terms(encoders))
    return (DesignSlice(encode(encoders, row_slice), row_slice.label) for row_slice in batch.iter_slices(slice_size))


def _encode_sparse(encoders: Sequence[TermEncoder], batch: RowBatch) -> Any:
    from scipy import sparse

    blocks = []
    for encoder in encoders:
        terms = encode_batch([encoder], batch)
        nonzero = np.flatnonzero(terms != 0)
        blocks.append(sparse.csr_array((terms.ravel()[nonzero], np.divmod(nonzero, batch.size)), terms.shape))
    return sparse.vstack(blocks, "csr")
