"""The sweep and compare commands, with real DVC."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from support import SAMPLE, raises_error

from churnlab.experiments.grid_search import REPORT_PLACEHOLDER

pytestmark = pytest.mark.slow

WORKSPACE_PATHS = ["params.yaml", "dvc.lock", "src", "data", "models", "reports", ".git/index"]
RESULT_PATHS = ["models", "reports/metrics.json", "reports/cross_validation.json"]
POPEN_OPTIONS = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}


def list_experiments(repo):
    return sorted(repo.call("dvc", "exp", "list", "--name-only").split())


def get_comparison_groups(repo, *options):
    return json.loads(repo.call("churnlab", "compare", "--json", *options).split("warning:")[0])["groups"]


def parse_completed_points(output):
    """Return the names of the points for which `sweep` printed a loss."""
    return re.findall(r"^(\S+): .* \d\.\d{4}$", output, re.MULTILINE)


def restore_sigint_handler():
    """A shell starts a background job with SIGINT ignored, and child processes would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_every_point_is_a_valid_dvc_experiment(repo, tmp_path):
    command = ["churnlab", "sweep", "train.C=0.001,1", "split.test_size=0.2,0.3"]
    repo.set({"train.rules": 0})  # The points must include this uncommitted edit.
    expected_files = repo.read_files(*WORKSPACE_PATHS)
    repo.call(*command)
    assert repo.read_files(*WORKSPACE_PATHS) == expected_files
    names = [f"C-{C}_test_size-{size}" for C in (0.001, 1) for size in (0.2, 0.3)]
    assert list_experiments(repo) == names
    output = repo.call(*command)
    assert "4 points" in output
    assert parse_completed_points(output) == []

    (group,) = get_comparison_groups(repo, "--html", "page.html")
    experiments = group["experiments"]
    assert [experiment["verdict"] for experiment in experiments] == ["best", "worse", "worse", "worse", "worse"]
    assert group["recommended"] == "HEAD"
    assert experiments[1]["spread"] == experiments[2]["spread"]
    assert {"train.C", "split.test_size"} < set(experiments[0]["params"])
    for text in ("against train.C", "ROC", 'class="marked"'):
        assert text in (repo / "page.html").read_text()
    assert group["apply"] == "churnlab keep HEAD"
    assert "★ | best |" in repo.call("churnlab", "compare", "--md", "HEAD", names[0])

    repo.call("git", "init", "--bare", tmp_path / "origin")
    repo.call("dvc", "exp", "push", "--no-cache", tmp_path / "origin", names[0])
    assert names[0] in repo.call("git", "ls-remote", tmp_path / "origin")

    repo.call("dvc", "exp", "apply", names[1])
    applied_files = repo.read_files(*RESULT_PATHS)
    assert repo.model.C == 0.001
    assert not repo.model.shapes
    assert (repo / "reports/report.md").read_bytes() == REPORT_PLACEHOLDER
    assert repo.reproduce() == ["report"]
    repo.reproduce("--force", "evaluate")
    assert repo.read_files(*RESULT_PATHS) == applied_files

    repo.set({"train.C": 1, "split.test_size": 0.2}).reproduce("evaluate")
    (expected,) = (experiment for experiment in experiments if experiment["name"] == names[2])
    assert repo.read_json("reports/cross_validation.json")["fold_losses"] == expected["fold_losses"]


def test_the_grid_is_validated_first_and_a_failing_point_stops_no_other(repo):
    with raises_error("invalid-params", match=r"train\.C.*-1"):
        repo.run_command("sweep", "train.C=1,-1")
    with raises_error("invalid-params", match=r"train\.rule\b"):
        repo.run_command("sweep", "train.rule=1")
    output = repo.call("churnlab", "sweep", "split.test_size=0.999,0.25", fails=True)
    assert re.search(r"test_size-0\.999: .* split:", output)
    assert list_experiments(repo) == ["test_size-0.25"]


def test_compare_skips_params_saved_without_a_run(repo):
    repo.call("churnlab", "sweep", "train.rules=0")
    repo.set({"train.C": 1e-5}).call("dvc", "exp", "save", "--name", "unrun")
    output = repo.call("churnlab", "compare")
    assert "warning: unrun " in output
    assert "churnlab keep" not in output  # The committed model is recommended, so there is nothing to apply.
    (group,) = get_comparison_groups(repo)
    assert group["recommended"] == "HEAD"
    assert {experiment["name"] for experiment in group["experiments"]} == {"HEAD", "rules-0"}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
def test_an_interrupted_sweep_preserves_the_workspace_and_resumes(repo, signal_number):
    command = ["churnlab", "sweep", "train.C=1,2,3,4,5,6", "--jobs", "1"]
    expected_files = repo.set({"train.rules": 1}).read_files(*WORKSPACE_PATHS)
    with subprocess.Popen(command, cwd=repo.directory, preexec_fn=restore_sigint_handler, **POPEN_OPTIONS) as process:
        (first_point,) = parse_completed_points(process.stdout.readline())
        os.killpg(process.pid, signal_number)
        assert "Traceback" not in process.stdout.read()
    assert process.returncode != 0
    assert repo.read_files(*WORKSPACE_PATHS) == expected_files
    assert first_point not in parse_completed_points(repo.call(*command))
    assert list_experiments(repo) == [f"C-{C}" for C in range(1, 7)]


def test_a_sweep_is_isolated_from_concurrent_workspace_edits(repo):
    """The workspace's model, table and code are modified in place, after the first point and before the others."""
    repo.set({"train.rules": 0, "train.C": 1}).reproduce("evaluate")
    expected_files = repo.read_files(*RESULT_PATHS, "src")
    command = ["churnlab", "sweep", "split.seed=5,6,4", "features.exclude=[age],[]", "--jobs", "1"]
    with subprocess.Popen(command, cwd=repo.directory, **POPEN_OPTIONS) as process:
        assert parse_completed_points(process.stdout.readline())
        os.killpg(process.pid, signal.SIGSTOP)
        try:
            (repo / "data/sample.csv").write_text("".join(SAMPLE.read_text().splitlines(keepends=True)[:900]))
            repo.set({"train.C": 0.001}).reproduce("evaluate")
            (repo / "src/train.py").write_text("raise SystemExit('edited')")
        finally:
            os.killpg(process.pid, signal.SIGCONT)
        remaining_output = process.stdout.read()
    assert process.returncode == 0, remaining_output
    assert [len(group["experiments"]) for group in get_comparison_groups(repo)] == [7]
    repo.call("dvc", "exp", "apply", "seed-4_exclude-none")
    assert repo.read_files(*RESULT_PATHS, "src") == expected_files
    assert (repo / "data/sample.csv").read_bytes() == SAMPLE.read_bytes()


def test_points_with_garbage_collected_outputs_run_again(repo):
    command = ["churnlab", "sweep", "train.rules=0,25"]
    repo.call(*command)
    repo.call("dvc", "gc", "--workspace", "--force")
    output = repo.call(*command)
    assert "1 point" in output
    assert parse_completed_points(output) == ["rules-0"]
    assert list_experiments(repo) == ["rules-0", "rules-25"]
    repo.call("dvc", "exp", "apply", "rules-0")
    assert not repo.model.shapes


@pytest.mark.parametrize("is_absolute", [False, True], ids=["relative", "absolute"])
def test_a_table_outside_the_project(repo, tmp_path, is_absolute):
    table = shutil.copy(SAMPLE, tmp_path / "export.csv")
    repo.set({"data.file": str(table) if is_absolute else "../export.csv"})
    repo.call("churnlab", "sweep", "train.rules=0")
    assert "Ran: download, report." in repo.call("churnlab", "keep", "rules-0")
    assert repo.reproduce() == []
