"""The connection to a Dask cluster, used when DASK_SCHEDULER_ADDRESS is set."""

import atexit
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from churnlab.core.exceptions import ChurnlabError

# These durations are heuristics.
CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 20  # for a worker to start, or to be restarted
RESPONSE_TIMEOUT_SECONDS = 30  # a busy scheduler may pause for a few seconds, but not for this long
POLL_INTERVAL_SECONDS = 1  # a task that finishes sooner needs no health check


def get_scheduler_address() -> str | None:
    """Return $DASK_SCHEDULER_ADDRESS, or None if it is unset."""
    return os.environ.get("DASK_SCHEDULER_ADDRESS")


@contextmanager
def open_cluster_executor() -> Iterator[tuple[Executor, int]]:
    """Yield an executor on the cluster, and the cluster's total thread count."""
    client = _connect()
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield _MonitoredExecutor(client), _count_threads(client)
    except CancelledError, CommClosedError:  # Dask cancels every task when it loses the scheduler
        raise _make_connection_lost_error() from None
    except KilledWorker:
        raise ChurnlabError(
            f"the workers of the cluster at {get_scheduler_address()} keep crashing. Check their logs, then retry.",
            code="cluster-workers-dying",
        ) from None


class _MonitoredExecutor(Executor):
    """Dask's executor with health checks, without which a task would wait forever on an unresponsive cluster."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._executor = client.get_executor(pure=False)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        try:
            return _MonitoredFuture(self._client, self._executor.submit(function, *arguments, **options))
        except Exception:
            _count_threads(self._client)  # Dask has no specific exception for a lost scheduler connection
            raise


@dataclass(frozen=True)
class _MonitoredFuture:
    """The part of the Future interface that `Executor.map` uses, with a health check while it waits."""

    client: Any
    future: Future

    def result(self, timeout: None = None) -> Any:
        while not wait([self.future], timeout=POLL_INTERVAL_SECONDS).done:
            _count_threads(self.client)
        return self.future.result()

    def cancel(self) -> None:
        """Do nothing: Dask releases an unreferenced task, and notifying the scheduler could block."""


def _count_threads(client: Any) -> int:
    """Return the workers' total thread count. Raise an error if the scheduler is unresponsive or has no workers."""
    deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
    while client.status == "running":
        try:
            thread_count = sum(client.nthreads(callback_timeout=RESPONSE_TIMEOUT_SECONDS).values())
        except OSError, CancelledError, RuntimeError:
            break
        if thread_count:
            return thread_count
        if time.monotonic() > deadline:
            raise ChurnlabError(
                f"the cluster at {get_scheduler_address()} has no workers left. Start a worker, then retry.",
                code="cluster-without-workers",
            )
        time.sleep(POLL_INTERVAL_SECONDS)
    raise _make_connection_lost_error()


def _make_connection_lost_error() -> ChurnlabError:
    return ChurnlabError(
        f"the connection to the Dask scheduler at {get_scheduler_address()} was lost. "
        "Restart it or unset DASK_SCHEDULER_ADDRESS, then retry.",
        code="cluster-lost",
    )


@cache
def _connect() -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ChurnlabError(
            'DASK_SCHEDULER_ADDRESS is set, but Dask is not installed. Run `pip install -e ".[cluster]"`, or unset it.',
            code="missing-extra",
        ) from None
    try:
        client = Client(get_scheduler_address(), timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        atexit.register(_close_client, client)
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
    except OSError, ValueError:
        raise ChurnlabError(
            f"no Dask scheduler with a worker responds at {get_scheduler_address()}. "
            "Start `dask scheduler` and `dask worker`, or unset DASK_SCHEDULER_ADDRESS.",
            code="cluster-unreachable",
        ) from None
    try:
        digests = set(client.run(_prepare_worker, Path.cwd()).values())
    except ImportError:
        digests = set()
    except OSError:
        raise _make_connection_lost_error() from None
    if digests != {_compute_code_digest()}:
        raise ChurnlabError(
            "the Dask workers cannot access the project directory, or run code that differs from its src/. "
            "Restart them in the project directory with `PYTHONPATH=src dask worker ADDRESS`.",
            code="cluster-code-mismatch",
        )
    return client


def _close_client(client: Any) -> None:
    with suppress(OSError):  # an unresponsive scheduler makes this time out
        client.close(timeout=CONNECT_TIMEOUT_SECONDS)


def _prepare_worker(project_directory: Path) -> str | None:
    """Limit a worker's BLAS threads. Return its code digest, or None if it cannot access `project_directory`."""
    threadpool_limits(1)
    return _compute_code_digest() if project_directory.exists() else None


@cache
def _compute_code_digest() -> str:
    """Return the SHA-256 of the library's source. It is cached, so a worker reports the code that it first ran."""
    files = sorted(Path(__file__).parents[1].glob("*/*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
