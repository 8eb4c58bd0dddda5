"""Project creation by `churnlab init` and `make run`."""

import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from support import ROOT, SAMPLE, Project, init_project, make_dataset, raises_error

from churnlab.core.filesystem import write_text
from churnlab.experiments.comparison import compare_experiments
from churnlab.project import template

pytestmark = pytest.mark.slow

NO_GIT_IDENTITY = {f"GIT_{role}_{field}": None for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
SETTINGS = {"data.target": "Left us"}

# A sitecustomize module that kills the process group just before the first file operation or subprocess whose
# arguments contain $KILL_AT.
FAULT_INJECTOR = """
import os, sys

def kill_on_match(event, arguments):
    if event in ("os.rename", "os.remove", "subprocess.Popen") and os.environ["KILL_AT"] in f"{event}{arguments[:2]}":
        os.killpg(0, 9)

sys.addaudithook(kill_on_match)
"""


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "my $export; v2.csv"
    make_dataset(400).rename(columns={"churn": "Left us"}).to_csv(path, index=False)
    return path


@pytest.fixture
def study(tmp_path, table):
    init_project(tmp_path / "study", str(table), SETTINGS)
    return Project(tmp_path / "study")


@pytest.fixture
def outer_repo(tmp_path):
    """An enclosing git repository in which the user has staged a file."""
    repo = Project(tmp_path / "outer")
    write_text(repo / ".gitignore", "/ignored/\n")
    repo.call("git", "init")
    write_text(repo.commit() / "staged.md", "user content")
    repo.call("git", "add", "staged.md")
    return repo


def install_pre_commit_hook(repo, script):
    hook = repo / ".git/hooks/pre-commit"
    write_text(hook, f"#!/bin/sh\n{script}\n")
    hook.chmod(0o755)
    return hook


def is_recommendation_from_other_table(project):
    with chdir(project.directory):
        (group,) = compare_experiments([]).groups
    return group.recommended.experiment.has_other_table


def test_a_wheel_in_a_clean_environment_creates_a_working_project(tmp_path, table):
    parent, scripts = Project(tmp_path), tmp_path / "venv/bin"
    uv = ["uv", "--quiet", "--system-certs"]
    source = Project.copy_repository(tmp_path / "source")
    (source / "data/sample.csv").unlink()  # This must break neither the installation nor init.
    parent.call(*uv, "build", "--wheel", "--out-dir", tmp_path, source.directory)
    parent.call(*uv, "venv", "--python", sys.executable, "venv")
    install_arguments = ["pip", "install", "--python", scripts / "python", "--constraint", ROOT / "constraints.txt"]
    parent.call(*uv, *install_arguments, *tmp_path.glob("*.whl"))
    environment = {"PATH": f"{scripts}{os.pathsep}{os.defpath}{os.pathsep}{os.environ['PATH']}", **NO_GIT_IDENTITY}

    output = parent.call(scripts / "churnlab", "init", "study", "--data", table, "--target", "left us", **environment)
    assert "400 rows" in output
    assert "x0" in output
    assert output.endswith(": cd study && dvc repro\n")
    project, code_files = Project(tmp_path / "study"), template.read_code_files()
    assert {name: (project / name).read_bytes() for name in code_files} == code_files
    assert (project / "data/sample.csv").read_bytes() == SAMPLE.read_bytes()
    project.call(scripts / "dvc", "repro", **environment)
    project.call(scripts / "churnlab", "score", table, "-o", "calls.csv", **environment)
    assert project.read_json("reports/metrics.json")["cv"]["roc_auc"] > 0.65
    assert len(project.read_csv("calls.csv")) == 400
    tracked_files = project.commit().call("git", "ls-files").splitlines()
    tracked_tables = [name for name in tracked_files if name.endswith(".csv") and not name.startswith("reports/")]
    assert tracked_tables == ["data/sample.csv"]


def test_the_table_is_shared_through_a_dvc_remote(study, tmp_path, table):
    study.call("dvc", "remote", "add", "--default", "shared", tmp_path / "remote")
    study.commit().call("dvc", "push")
    study.call("git", "clone", ".", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    clone.call("dvc", "pull", "--allow-missing")
    assert table.read_bytes() in clone.read_files("data").values()
    clone.call("dvc", "exp", "run", "--temp", "select_features")


def test_a_modified_table_is_detected(study):
    study.call("churnlab", "sweep", "train.C=1")
    study.reproduce("evaluate")
    assert not is_recommendation_from_other_table(study)
    original_leaderboard = study.call("churnlab", "compare")
    (table_copy,) = (study / "data").glob("my*.csv")
    table_copy.write_text("".join(table_copy.read_text().splitlines(True)[:300]))
    assert is_recommendation_from_other_table(study)
    assert study.call("churnlab", "compare") != original_leaderboard
    assert "stale: the training table" in study.call("churnlab", "score", table_copy, "-o", "calls.csv")
    assert "C-1-2: " in study.call("churnlab", "sweep", "train.C=1")


def test_init_from_a_url(tmp_path, table, serve):
    init_project(tmp_path / "study", serve((200, table.read_bytes())), SETTINGS | {"data.positive": "0"})
    project = Project(tmp_path / "study").run_stages("download", "select_features")
    assert project.read_json("data/table/index.json")["schema"]["churn_labels"] == ["0"]


def test_init_overwrites_nothing_and_writes_nothing_on_error(project, tmp_path, table):
    expected_files = project.read_files(".")
    with raises_error("directory-not-empty", match=r"params\.yaml"):
        init_project(project.directory, str(table), SETTINGS)
    with raises_error("unknown-column", match="absent"):
        init_project(tmp_path / "new", str(table), {"data.target": "absent"})
    assert project.read_files(".") == expected_files
    assert not (tmp_path / "new").exists()


def test_init_in_the_tables_directory_commits_no_customer_file(tmp_path, table):
    (tmp_path / "notes.odd").write_text("private")
    with chdir(tmp_path):
        init_project(Path(), table.name, SETTINGS)
    tracked_files = Project(tmp_path).call("git", "ls-files").splitlines()
    assert "dvc.yaml" in tracked_files
    assert {table.name, "notes.odd"}.isdisjoint(tracked_files)


def test_init_commits_to_an_enclosing_repository_after_a_kill_in_its_hook(outer_repo, table):
    command = ["churnlab", "init", "team/study", "--data", table, "--target", "Left us"]
    hook = install_pre_commit_hook(outer_repo, "kill -9 0")
    outer_repo.call(*command, fails=True)
    hook.unlink()
    assert f"{outer_repo.directory}.\n" in outer_repo.call(*command)
    assert outer_repo.call("git", "status", "--porcelain") == "A  staged.md\n"
    assert not (outer_repo / "team/study/.git").exists()
    assert Project(outer_repo / "team/study").reproduce("download") == ["download"]


def test_a_project_that_the_enclosing_repository_ignores_gets_a_new_repository(outer_repo, table):
    init_project(outer_repo / "ignored/study", str(table), SETTINGS)
    assert (outer_repo / "ignored/study/.git").is_dir()


def test_init_resumes_after_a_failed_hook_and_preserves_edits(outer_repo, table):
    project = Project(outer_repo / "study")
    hook = install_pre_commit_hook(outer_repo, "echo hook-output; exit 1")
    for settings in (SETTINGS | {"data.positive": "0"}, SETTINGS):
        with raises_error("init-commit-failed", match=r"git commit.*hook-output\n.*churnlab init"):
            init_project(project.directory, str(table), settings)
    assert "positive: auto" in (project / "params.yaml").read_text()
    hook.unlink()

    edited_params = project.set({"train.C": 0.25}).read_files("params.yaml")
    with raises_error("directory-not-empty", match=r"params\.yaml"):
        init_project(project.directory, str(table), SETTINGS | {"data.decimal": "point"})
    (table_copy,) = (project / "data").glob("my*.csv")
    table_copy.write_text("a newer export")
    with raises_error("directory-not-empty", match="data/my"):
        init_project(project.directory, str(table), SETTINGS)
    shutil.copy(table, table_copy)
    init_project(project.directory, str(table), SETTINGS)
    assert project.read_files("params.yaml") == edited_params
    with raises_error("directory-not-empty"):
        init_project(project.directory, str(table), SETTINGS)


def test_init_resumes_after_sigkill_at_each_step(tmp_path, table):
    parent, project = Project(tmp_path), Project(tmp_path / "study")
    write_text(tmp_path / "fault/sitecustomize.py", FAULT_INJECTOR)
    command = ["churnlab", "init", "study", "--data", table, "--target", "Left us"]
    last_step = f"os.remove('{project / '.churnlab-init.partial'}',"
    for step in ("init.partial", "dvc.yaml", "v2.csv.partial", "'init'", "'commit'", "'reset'", last_step):
        output = parent.call(*command, fails=True, PYTHONPATH=tmp_path / "fault", KILL_AT=step)
        assert "error" not in output
    (project / ".git/index.lock").touch()  # A killed git process leaves this file.
    parent.call(*command)
    assert project.call("git", "status", "--porcelain") == ""
    assert list(project.directory.rglob("*.partial")) == []
    assert project.call("git", "rev-list", "--count", "HEAD") == "1\n"
    assert table.read_bytes() in project.read_files("data").values()


def test_make_run_in_an_enclosing_repository_restores_a_deleted_sample(outer_repo, make):
    project = Project.copy_repository(outer_repo / "churn")
    (project / "data/sample.csv").unlink()
    make(project, "run")
    assert (project / "data/sample.csv").read_bytes() == SAMPLE.read_bytes()
    assert (project / "models/model.json").exists()
    assert not (project / ".git").exists()
    assert outer_repo.call("git", "status", "--porcelain") == "A  staged.md\n?? churn/\n"


@pytest.mark.parametrize("uses_url", [False, True])
def test_a_project_runs_after_its_sample_is_deleted(tmp_path, table, serve, make, uses_url):
    project = Project(tmp_path / "study")
    init_project(project.directory, serve((200, table.read_bytes())) if uses_url else str(table), SETTINGS)
    (project / "data/sample.csv").unlink()
    make(project, "prepared")
    assert project.reproduce("download") == ["download"]
    assert (project / "data/sample.csv").exists() == uses_url
