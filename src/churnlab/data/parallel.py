"""Parallel map and sum over batches. Results are in batch order on every backend, so sums are deterministic."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from churnlab.data.backends import ExecutionBackend, open_executor

PROCESS_POOL_ROW_THRESHOLD = 100_000  # heuristic: below it, sending tasks to processes costs more than it saves

type Chunk[T] = Callable[[], Iterable[T]]  # loads the batches of one task


def parallel_map[T, U](
    function: Callable[[T], U], items: Iterable[T], backend: ExecutionBackend = ExecutionBackend.THREADS
) -> Iterator[U]:
    """Yield `function(item)` for each item, in order, computed in parallel on `backend`.

    Only a few items are in flight at a time, so they need not all fit in memory.
    """
    items, is_single = _peek_is_single(items)
    if is_single and backend is ExecutionBackend.THREADS:
        yield from map(function, items)
        return
    with open_executor(backend) as (executor, worker_count):
        buffer_size = (
            2 * worker_count - 1
        )  # counting the awaited task, each worker has a task running and a task waiting
        yield from executor.map(function, items, buffersize=buffer_size) if executor else map(function, items)


def _peek_is_single[T](items: Iterable[T]) -> tuple[Iterator[T], bool]:
    """Return an iterator over all `items`, and whether there is exactly one."""
    remaining = iter(items)
    head = list(islice(remaining, 2))
    return chain(iter(head), remaining), len(head) == 1  # an exhausted iterator releases its list


@contextmanager
def run_in_background[T, U](
    function: Callable[[T], U], items: Sequence[T], backend: ExecutionBackend
) -> Iterator[Iterator[U]]:
    """Submit all `items` now, and yield an iterator of their results, so that the caller can work meanwhile."""
    with open_executor(backend) as (executor, _):
        yield executor.map(function, items) if executor else map(function, items)


@dataclass(frozen=True)
class InMemoryChunk[T]:
    """A chunk whose batches are already loaded."""

    batches: Sequence[T]

    def __call__(self) -> Sequence[T]:
        return self.batches


@dataclass(frozen=True)
class BatchCollection[T]:
    """Lazily loaded batches. `on_disk` means that the chunks read shared files, so other processes can load them."""

    chunks: Sequence[Chunk[T]]
    row_count: int
    on_disk: bool = False

    @staticmethod
    def from_memory(batches: Iterable[T], row_count: int) -> BatchCollection[T]:
        """Return a collection with a chunk for each batch. `row_count` is the total over all batches."""
        return BatchCollection([InMemoryChunk([batch]) for batch in batches], row_count)

    def derive[U](self, function: Callable[[T], Iterable[U]]) -> BatchCollection[U]:
        """Return the lazy flat map of `function` over the batches, which is recomputed on each pass."""
        return BatchCollection(
            [partial(_derive_batches, function, chunk) for chunk in self.chunks], self.row_count, self.on_disk
        )

    def map[U](self, function: Callable[[T], U]) -> list[U]:
        """Return `function(batch)` for each batch, in order."""
        backend = ExecutionBackend.CLUSTER if self.on_disk else ExecutionBackend.THREADS
        chunk_results = parallel_map(partial(_map_chunk, function), self.chunks, backend)
        return [result for results in chunk_results for result in results]

    def sum(self, function: Callable[[T], Any]) -> Any:
        """Return the sum of `function(batch)` over the batches.

        A sum is small, so unlike the results of `map` it is cheap to send back from a worker process.
        """
        backend = ExecutionBackend.THREADS
        if self.on_disk:
            backend = (
                ExecutionBackend.ANYWHERE if self.row_count > PROCESS_POOL_ROW_THRESHOLD else ExecutionBackend.CLUSTER
            )
        return sum(parallel_map(partial(_sum_chunk, function), self.chunks, backend))


def _derive_batches[T, U](function: Callable[[T], Iterable[U]], chunk: Chunk[T]) -> Iterator[U]:
    return (result for batch in chunk() for result in function(batch))


def _map_chunk[T, U](function: Callable[[T], U], chunk: Chunk[T]) -> list[U]:
    return [function(batch) for batch in chunk()]


def _sum_chunk[T](function: Callable[[T], Any], chunk: Chunk[T]) -> Any:
    return sum(function(batch) for batch in chunk())
