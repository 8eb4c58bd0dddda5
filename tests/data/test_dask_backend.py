"""Results are independent of the thread count and of a Dask cluster, and cluster failures are reported."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import logged_business
import pytest
from distributed import Client
from support import ROOT, Project, raises_error

from churnlab import synthetic

pytestmark = pytest.mark.slow

STAGES = ["select_features", "split", "train", "evaluate"]
SETTINGS_WITH_TERMS = {"train.rules": 8}
# A worker preload script. Once the file "armed" exists, it sends a signal during a pass of Newton's method.
FAULT_INJECTION_SCRIPT = """
import os, pathlib, signal
from churnlab.model import loss

def compute_sums(*arguments, original=loss._compute_batch_sums):
    if pathlib.Path("armed").exists():
        pathlib.Path("armed").rename("killed")
        os.kill({target_pid}, signal.{signal})
    return original(*arguments)

loss._compute_batch_sums = compute_sums
"""
WORKER_PID, SCHEDULER_PID = "os.getpid()", "int(pathlib.Path('scheduler.pid').read_text())"
SHORT_TIMEOUT_TRAINING_SCRIPT = f"""
import pathlib, runpy
from churnlab.data import dask_backend

dask_backend.RESPONSE_TIMEOUT_SECONDS = dask_backend.WORKER_TIMEOUT_SECONDS = 3
try:
    runpy.run_path({str(ROOT / "src/train.py")!r}, run_name="__main__")
except SystemExit as error:
    pathlib.Path("error_code").write_text(error.__cause__.code)
    raise
"""


@pytest.fixture(scope="module")
def local_project(tmp_path_factory):
    """A project that was trained without a cluster, on enough rows that the final fit streams batches from disk."""
    project = Project.create_bare(tmp_path_factory.mktemp("local"))
    (project / "customers").mkdir()
    for part in range(4):
        synthetic.generate_customers(35_000, first_id=35_000 * part).to_parquet(project / f"customers/{part}.parquet")
    return project.run(project / "customers", SETTINGS_WITH_TERMS)


def find_free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def start_cluster(project, address, worker_options):
    worker_command = [
        "dask",
        "worker",
        address,
        "--host",
        "127.0.0.1",
        "--nthreads",
        "1",
        "--no-nanny",
        "--no-dashboard",
    ]
    dashboard_options = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [["dask", "scheduler", "--host", address, "--pid-file", "scheduler.pid", *dashboard_options]]
    commands += [[*worker_command, *options] for options in worker_options]
    with ExitStack() as stack:
        for command in commands:
            process = subprocess.Popen(
                command, cwd=project.directory, env=os.environ | {"PYTHONPATH": str(ROOT / "src")}
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        client = stack.enter_context(Client(address, timeout=60, set_as_default=False))
        client.wait_for_workers(len(worker_options), timeout=60)
        yield client


def count_tasks(client):
    return sum(client.run_on_scheduler(lambda dask_scheduler: [dask_scheduler.n_tasks]))


@pytest.mark.parametrize("thread_count", ["1", "5"])
def test_outputs_are_identical_for_any_thread_count(local_project, tmp_path, monkeypatch, thread_count):
    monkeypatch.setenv("CHURNLAB_THREADS", thread_count)
    rerun = local_project.copy(tmp_path / "again").run_stages(*STAGES)
    assert rerun.read_files("data", "models", "reports") == local_project.read_files("data", "models", "reports")


def test_a_cluster_gives_the_local_model_even_if_a_worker_is_killed(local_project, tmp_path):
    project, address = Project.create_bare(tmp_path / "cluster"), find_free_address()
    project.run(local_project / "customers", SETTINGS_WITH_TERMS, through="download")
    (project / "inject_fault.py").write_text(FAULT_INJECTION_SCRIPT.format(target_pid=WORKER_PID, signal="SIGKILL"))
    with start_cluster(project, address, [[], ["--preload", "inject_fault.py"]]) as client:
        score_command = [
            "churnlab",
            "score",
            local_project / "customers",
            "--model",
            "models/model.json",
            "-o",
            "calls.csv",
        ]
        for command in [*(["python", ROOT / f"src/{stage}.py"] for stage in STAGES), score_command]:
            if "train.py" in str(command):
                (project / "armed").touch()
            initial_task_count = count_tasks(client)
            project.call(*command, DASK_SCHEDULER_ADDRESS=address)
            assert count_tasks(client) >= initial_task_count + 4
    assert (project / "killed").exists()
    assert project.model.shapes == local_project.model.shapes
    assert {"curve", "pair"} <= {shape.kind for shape in local_project.model.shapes}
    assert project.model.coefficients == pytest.approx(local_project.model.coefficients, abs=1e-9)
    assert project.read_json("reports/metrics.json") == local_project.read_json("reports/metrics.json")
    local_project.call(*score_command)
    assert project.read_files("calls.csv") == local_project.read_files("calls.csv")


def test_a_cluster_gives_the_local_features_of_a_log(project, tmp_path):
    (project / "data/events").mkdir(parents=True)
    logged_business.LOG.to_parquet(project / "data/events/app.parquet", row_group_size=len(logged_business.LOG) // 6)
    logged_business.TABLE.to_csv(project / "customers.csv", index=False)
    project.set(
        logged_business.SETTINGS | {"data.file": "customers.csv", "history.events": ["data/events/app.parquet"]}
    )
    remote, address = project.run_stages("download").copy(tmp_path / "cluster"), find_free_address()
    with start_cluster(remote, address, [[], []]) as client:
        remote.call("python", ROOT / "src/select_features.py", DASK_SCHEDULER_ADDRESS=address)
        assert any(client.run(lambda: "churnlab.datasets.event_aggregation" in sys.modules).values())
    assert remote.read_files("data/table") == project.run_stages("select_features").read_files("data/table")
    assert logged_business.load_snapshots(remote)["login in the last 30 days"].sum() > 0


def test_an_unreachable_scheduler_is_a_clear_error(local_project, tmp_path, monkeypatch):
    monkeypatch.setattr("churnlab.data.dask_backend.CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # bound but not listening, so it refuses connections
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", address)
        with raises_error("cluster-unreachable", match=address):
            local_project.copy(tmp_path / "copy").run_stages("split")


@pytest.mark.parametrize(
    ("target_pid", "signal", "code"),
    [
        (SCHEDULER_PID, "SIGKILL", "cluster-lost"),
        (SCHEDULER_PID, "SIGSTOP", "cluster-lost"),
        (WORKER_PID, "SIGKILL", "cluster-without-workers"),
    ],
    ids=["scheduler killed", "scheduler unresponsive", "last worker killed"],
)
def test_a_cluster_lost_during_a_fit_is_a_short_error(local_project, tmp_path, target_pid, signal, code):
    project, address = local_project.copy(tmp_path / "cluster"), find_free_address()
    (project / "inject_fault.py").write_text(FAULT_INJECTION_SCRIPT.format(target_pid=target_pid, signal=signal))
    (project / "armed").touch()
    with start_cluster(project, address, [["--preload", "inject_fault.py"]]) as client:
        client.close()
        output = project.call("python", "-c", SHORT_TIMEOUT_TRAINING_SCRIPT, fails=True, DASK_SCHEDULER_ADDRESS=address)
    assert (project / "killed").exists()
    assert (project / "error_code").read_text() == code
    assert output.startswith("error: "), output
    assert output.count("\n") == 1, output
