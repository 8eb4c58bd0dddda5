"""Fault injection: SIGKILL and a full disk, in every stage."""

import errno
import os
import shutil

import pytest
from support import SAMPLE, STAGES

pytestmark = pytest.mark.slow

OUTPUTS = ["data", "models", "reports", "dvc.lock"]
# A sitecustomize module. It truncates the target stage's first output before its rename, and kills the process group.
KILL_HOOK = """
import os, sys

def handle_audit_event(event, arguments):
    if event == "os.rename" and str(arguments[0]).endswith(".partial"):
        os.truncate(arguments[0], 10)
        os.killpg(0, 9)

if sys.orig_argv[-1] == os.environ["TARGET_SCRIPT"]:
    sys.addaudithook(handle_audit_event)
"""
# Writes fail part of the way through a file, as they do on a full disk.
FULL_DISK_HOOK = """
import os, resource, sys

if sys.orig_argv[-1] == os.environ["TARGET_SCRIPT"]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""


def check_recovery(repo, hook, hook_directory):
    """Make each stage fail in turn, check that the pipeline recovers, and return the output of each failed run.

    Each run gets one stage further than the last, so every stage restarts from the state that its failure left.
    """
    expected = repo.read_files(*OUTPUTS)
    (hook_directory / "sitecustomize.py").write_text(hook)
    shutil.rmtree(repo / ".dvc/cache")
    (repo / "dvc.lock").unlink()
    outputs = []
    for stage in STAGES:
        environment = {"PYTHONPATH": hook_directory, "TARGET_SCRIPT": f"src/{stage}.py", "PYTHONDONTWRITEBYTECODE": 1}
        outputs.append(repo.call("dvc", "repro", fails=True, **environment))
        assert outputs[-1].rpartition("Running stage ")[2].startswith(f"'{stage}'")
        assert (repo / "data/sample.csv").read_bytes() == SAMPLE.read_bytes()
        assert stage != "train" or not (repo / "models/model.json").exists()
    assert repo.reproduce() == ["report"]
    assert repo.read_files(*OUTPUTS) == expected
    assert repo.call("git", "status", "--porcelain") == ""
    return outputs


def test_pipeline_recovers_from_sigkill_in_any_stage(repo, tmp_path):
    check_recovery(repo, KILL_HOOK, tmp_path)


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_worker_processes_exit_with_a_killed_stage(project, signal_name):
    """The call returns only once every process has closed its output pipes."""
    script = f"""
import os, signal, time
from churnlab.core.terminal import run_as_program
from churnlab.data.backends import ExecutionBackend, start_worker_processes
from churnlab.data.parallel import run_in_background

signal.signal(signal.SIGINT, signal.default_int_handler)  # a test run in the background ignores it
with run_as_program(), start_worker_processes(), run_in_background(time.sleep, [999] * 9, ExecutionBackend.PROCESSES):
    time.sleep(0.2)
    signal.raise_signal(signal.{signal_name})
"""
    assert project.call("python", "-c", script, fails=True, CHURNLAB_THREADS=2) == ""


def test_pipeline_recovers_from_a_full_disk_in_any_stage(repo, tmp_path):
    assert all(os.strerror(errno.EFBIG) in output for output in check_recovery(repo, FULL_DISK_HOOK, tmp_path))
