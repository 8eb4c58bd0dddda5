"""Execution backends: threads, processes or a Dask cluster, each as a `concurrent.futures` executor."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from functools import lru_cache
from typing import Any, SupportsIndex

from threadpoolctl import ThreadpoolController

from churnlab.core.exceptions import ChurnlabError
from churnlab.data import dask_backend

MAX_THREAD_COUNT = 8  # heuristic: memory bandwidth limits a pass well before this many threads


class ExecutionBackend(Enum):
    """The backends that a task supports. Threads are the fallback when no other is available."""

    THREADS = auto()
    PROCESSES = auto()  # the task is picklable, and has so many small steps that threads would contend for the GIL
    CLUSTER = auto()  # the task is picklable, and reads only shared files
    ANYWHERE = auto()  # the cluster if there is one, otherwise processes


_process_pool: ContextVar[Executor | None] = ContextVar("process_pool", default=None)


def get_thread_count() -> int:
    """Return $CHURNLAB_THREADS, or by default the number of usable CPUs, up to MAX_THREAD_COUNT."""
    setting = os.environ.get("CHURNLAB_THREADS", "")
    if setting.isdigit():
        return max(1, int(setting))
    return min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)


@lru_cache(maxsize=1)
def _get_threadpool_controller(module_count: int) -> ThreadpoolController:
    """Return a controller for the loaded BLAS and OpenMP libraries.

    Finding them takes as long as a small fit. `module_count` is the cache key, since an import may load another.
    """
    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Return a context manager that limits BLAS to one thread.

    The summation order of BLAS depends on its thread count, so deterministic passes parallelise over batches instead.
    """
    return _get_threadpool_controller(len(sys.modules)).limit(limits=1)


@contextmanager
def open_executor(backend: ExecutionBackend) -> Iterator[tuple[Executor | None, int]]:
    """Yield an executor for `backend` and its worker count. The executor is None for serial execution."""
    process_pool = _process_pool.get()
    if backend in (ExecutionBackend.CLUSTER, ExecutionBackend.ANYWHERE) and dask_backend.get_scheduler_address():
        with dask_backend.open_cluster_executor() as remote:
            yield remote
    elif backend in (ExecutionBackend.PROCESSES, ExecutionBackend.ANYWHERE) and process_pool:
        yield process_pool, get_thread_count()
    elif get_thread_count() == 1:
        yield None, 1
    else:
        with ThreadPoolExecutor(get_thread_count()) as thread_pool:
            yield thread_pool, get_thread_count()


class ForkSharedObject:
    """A base class for objects that are too large to pickle with every task.

    An instance that was passed to `start_worker_processes` is inherited by the workers, and is pickled as its id.
    """

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return (
            (_get_inherited_object, (id(self),))
            if id(self) in _fork_shared_objects
            else super().__reduce_ex__(protocol)
        )


_fork_shared_objects: dict[int, ForkSharedObject] = {}


def _get_inherited_object(object_id: int) -> ForkSharedObject:
    return _fork_shared_objects[object_id]


@contextmanager
def start_worker_processes(*shared_objects: ForkSharedObject) -> Iterator[None]:
    """Fork the process pool that ExecutionBackend.PROCESSES uses within the `with` block.

    A stage script calls this once, between passes. The workers inherit `shared_objects`. If another thread is running,
    or the platform is not Linux, forking is unsafe and the tasks run on threads instead.

    joblib's executor (loky) is not used, because it starts new interpreters that import the library again and inherit
    no data. With two workers, it slowed the train stage from 0.75 s to 1.26 s on 7,000 synthetic rows and from 1.36 s
    to 1.81 s on 100,000, and used 57% and 28% more CPU time (joblib 1.6, medians of three interleaved runs).
    """
    if sys.platform != "linux" or get_thread_count() == 1 or threading.active_count() > 1:
        yield
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    _fork_shared_objects.update({id(shared): shared for shared in shared_objects})
    pool = ProcessPoolExecutor(get_thread_count(), get_context("fork"), _initialize_worker)
    with limit_blas_threads():  # the workers inherit the limit
        pool.submit(int)  # the first task forks all the workers
    token = _process_pool.set(pool)
    try:
        yield
    except BrokenExecutor:
        raise ChurnlabError(
            "a worker process crashed or was killed. Retry, or set CHURNLAB_THREADS=1 to run without workers.",
            code="worker-crashed",
        ) from None
    except BaseException:
        pool.kill_workers()  # otherwise shutdown would wait for the running tasks after Ctrl-C or an error
        raise
    finally:
        _process_pool.reset(token)
        pool.shutdown()
        _fork_shared_objects.clear()


def _initialize_worker() -> None:
    os.environ["CHURNLAB_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)
