"""A pool of processes that run stage scripts.

joblib's executor (loky) does not give the guarantees that a sweep needs:

- When one of its workers is killed, for example for lack of memory, it kills the others and fails every pending task.
  Here only that worker's stage fails, and the worker is replaced.
- Its workers inherit the parent's `sys.path` and import a task's function from its module, so a function in this
  package would load the workspace's churnlab before the snapshot's could be selected.

One single-worker executor for each job, with a task defined outside the package, would avoid both, but would still
need this module's queue and restart logic.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from queue import SimpleQueue

from churnlab.data.backends import get_thread_count


class StageWorkerPool:
    """`worker_count` processes that run stage_worker.py on the code in `source_directory`. It is thread-safe."""

    def __init__(self, source_directory: Path, worker_count: int) -> None:
        self._source_directory = source_directory
        self._threads_per_worker = max(1, get_thread_count() // worker_count)
        self._workers: list[subprocess.Popen[str]] = []
        self._idle_workers: SimpleQueue[subprocess.Popen[str]] = SimpleQueue()
        self._is_closed = False
        for _ in range(worker_count):
            self._idle_workers.put(self._start_worker())

    def run_script(self, script: str, working_directory: Path) -> str | None:
        """Run the project-relative `script` on the next idle worker. Return its error message, or None on success."""
        worker = self._idle_workers.get()
        assert worker.stdin
        assert worker.stdout
        try:
            request = [str(self._source_directory.parent / script), str(working_directory)]
            print(json.dumps(request), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())
        except OSError, ValueError:
            if not self._is_closed:
                worker = self._start_worker()
            return "the worker process was killed, possibly because it ran out of memory. Try --jobs 1."
        finally:
            self._idle_workers.put(worker)

    def close(self) -> None:
        """Kill all workers, including busy ones."""
        self._is_closed = True
        for worker in self._workers:
            worker.kill()
            worker.wait()

    def _start_worker(self) -> subprocess.Popen[str]:
        worker = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("stage_worker.py"), self._source_directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env={**os.environ, "CHURNLAB_THREADS": str(self._threads_per_worker)},
        )
        self._workers.append(worker)
        return worker
