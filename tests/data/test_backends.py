"""The process backend: when it forks, what its workers inherit, and how a crash is reported."""

import os
import threading

import pytest

from churnlab.data.backends import ExecutionBackend, start_worker_processes
from churnlab.data.parallel import parallel_map

CRASH_SCRIPT = """
import os, threading
from churnlab.core.terminal import run_as_program
from churnlab.data.backends import ExecutionBackend, start_worker_processes
from churnlab.data.parallel import parallel_map

os.register_at_fork(before=lambda: print("threads at fork:", threading.active_count(), flush=True))
with run_as_program(), start_worker_processes():
    expected = list(parallel_map(abs, range(-9, 0), ExecutionBackend.THREADS))
    print(list(parallel_map(abs, range(-9, 0), ExecutionBackend.PROCESSES)) == expected)
    list(parallel_map(os._exit, [1, 1], ExecutionBackend.PROCESSES))
"""


def get_pid(_):
    return os.getpid()


@pytest.mark.slow
def test_workers_are_forked_before_any_thread_and_a_crash_is_reported(project):
    output = project.call("python", "-c", CRASH_SCRIPT, fails=True, CHURNLAB_THREADS=2)
    assert output.startswith("threads at fork: 1\n" * 2 + "True\nerror: ")
    assert "CHURNLAB_THREADS=1" in output
    assert "memory" not in output


@pytest.fixture
def busy_thread():
    stop_event = threading.Event()
    threading.Thread(target=stop_event.wait).start()
    yield
    stop_event.set()


def test_nothing_forks_while_a_thread_runs(busy_thread, monkeypatch):
    monkeypatch.setenv("CHURNLAB_THREADS", "2")
    with start_worker_processes():
        assert set(parallel_map(get_pid, range(4), ExecutionBackend.PROCESSES)) == {os.getpid()}


FORK_SHARING_SCRIPT = """
import pickle
from churnlab.data.backends import ExecutionBackend, ForkSharedObject, start_worker_processes
from churnlab.data.parallel import parallel_map

class LargeObject(ForkSharedObject):
    def __init__(self, size):
        self.content = bytes(size)

def get_size(large):
    return len(large.content)

inherited = LargeObject(100_000)
with start_worker_processes(inherited):
    pickled = LargeObject(200_000)
    sizes = parallel_map(get_size, [inherited, pickled], ExecutionBackend.PROCESSES)
    print(*sizes, len(pickle.dumps(inherited)) < 1000)
print(get_size(pickle.loads(pickle.dumps(inherited))))
"""


@pytest.mark.slow
def test_workers_inherit_shared_objects_and_unpickle_the_others(project):
    output = project.call("python", "-c", FORK_SHARING_SCRIPT, CHURNLAB_THREADS=2)
    assert output.split() == ["100000", "200000", "True", "100000"]
