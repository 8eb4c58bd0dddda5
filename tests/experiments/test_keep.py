"""The keep command, with real DVC."""

import re
import shutil
from contextlib import chdir

import pytest
from support import LINEAR_SETTINGS, SAMPLE, STAGES, Project, raises_error

from churnlab import synthetic
from churnlab.core.config import load_params
from churnlab.experiments.dvc_adapter.cache import track_file
from churnlab.io.source import compute_sha256

pytestmark = pytest.mark.slow

WORKSPACE_PATHS = ["params.yaml", "dvc.lock", "src", "data", "models", "reports"]
TABLE_PATH = "data/customers.csv"
NEWER_TABLE = synthetic.generate_customers(1500, seed=3).to_csv(index=False).encode()


@pytest.fixture(scope="module")
def swept_project(first_run, tmp_path_factory):
    """A project with the experiment C-0.01, and a table that DVC tracks, as after `init`."""
    project = first_run.copy(tmp_path_factory.mktemp("swept") / "project")
    shutil.copy(SAMPLE, project / TABLE_PATH)
    with chdir(project.directory):
        track_file(TABLE_PATH)
    assert (project / f"{TABLE_PATH}.dvc").exists()
    project.set(LINEAR_SETTINGS | {"data.file": TABLE_PATH}).reproduce()
    project.commit().call("churnlab", "sweep", "train.C=0.01")
    return project


@pytest.fixture
def project(swept_project, tmp_path):
    return swept_project.copy(tmp_path / "project")


def read_data_params(project):
    return load_params(project / "params.yaml").data


def is_up_to_date(project):
    return project.call("dvc", "status", "--json").strip() == "{}"


def parse_executed_stages(output):
    return re.search(r"Ran: (.*)\.", output)[1].split(", ")


def test_outputs_are_reused_and_an_overwritten_edit_is_reported(project):
    assert "churnlab keep C-0.01" in project.call("churnlab", "compare", "C-0.01")
    output = project.set({"split.seed": 77}).call("churnlab", "keep", "C-0.01")
    assert parse_executed_stages(output) == ["report"]
    assert "train.C: 1 -> 0.01\n" in output
    assert "split.seed: 77 -> 4 (77 " in output
    assert project.model.C == 0.01
    assert is_up_to_date(project)
    assert "# gd only" in (project / "params.yaml").read_text()
    expected_files = project.read_files(*WORKSPACE_PATHS)
    project.reproduce("--force")
    assert project.read_files(*WORKSPACE_PATHS) == expected_files


def test_a_newer_table_and_edited_code_are_preserved(project):
    table = project / TABLE_PATH
    table.write_bytes(NEWER_TABLE)
    with (project / "src/train.py").open("a") as script:
        script.write("# an edit\n")
    expected_code, expected_mtime = project.read_files("src"), table.stat().st_mtime_ns
    output = project.set({"data.decimal": "point"}).call("churnlab", "keep", "C-0.01")
    assert table.read_bytes() == NEWER_TABLE
    assert table.stat().st_mtime_ns == expected_mtime
    assert project.read_files("src") == expected_code
    assert is_up_to_date(project)
    assert project.model.C == 0.01
    assert project.read_json("reports/cross_validation.json")["data"] == compute_sha256(table)
    assert read_data_params(project).decimal == "point"
    assert re.search(r"^data\.decimal .*point.*C-0\.01.*auto", output, re.MULTILINE)


def test_an_identical_table_keeps_its_path_and_gets_the_experiments_parse_options(project):
    shutil.copy(SAMPLE, project / "data/renamed.csv")
    project.set({"data.file": "data/renamed.csv", "data.positive": "No"}).call("churnlab", "keep", "C-0.01")
    assert read_data_params(project).file == "data/renamed.csv"
    assert read_data_params(project).positive == "auto"


def test_data_params_that_the_experiment_changed_are_applied(project):
    (project / "data/other.csv").write_bytes(NEWER_TABLE)
    project.call("churnlab", "sweep", "data.file=data/other.csv", "data.positive=No")
    output = project.call("churnlab", "keep", "file-other.csv_positive-No")
    assert {"train", "evaluate"}.isdisjoint(parse_executed_stages(output))
    assert read_data_params(project).file == "data/other.csv"
    assert read_data_params(project).positive == ["No"]
    assert (project / TABLE_PATH).read_bytes() == SAMPLE.read_bytes()


def test_a_native_dvc_experiment_and_a_git_revision_can_be_kept(project):
    committed_files = project.read_files(*WORKSPACE_PATHS)
    project.call("dvc", "exp", "run", "evaluate", "--temp", "--name", "native", "-S", "train.C=0.5")
    assert parse_executed_stages(project.call("churnlab", "keep", "native")) == ["report"]
    assert project.model.C == 0.5
    assert parse_executed_stages(project.commit().call("churnlab", "keep", "HEAD~1")) == ["report"]
    assert project.read_files(*WORKSPACE_PATHS) == committed_files


def test_a_key_missing_from_an_older_release_gets_its_default(project):
    params_path = project / "params.yaml"
    params_text = params_path.read_text()
    params_path.write_text("".join(line for line in params_text.splitlines(True) if "epochs" not in line))
    project.set({"train.C": 0.2}).commit()
    params_path.write_text(params_text)
    project.set({"train.epochs": 5}).call("churnlab", "keep", "HEAD")
    assert "epochs: 2000" in params_path.read_text()
    assert project.model.C == 0.2
    assert is_up_to_date(project)


def test_params_saved_without_a_run_are_run(project):
    project.set({"train.C": 0.3}).call("dvc", "exp", "save", "--name", "unrun")
    project.call("churnlab", "keep", "unrun")
    assert project.model.C == 0.3


def test_garbage_collected_outputs_are_rebuilt_with_the_configured_cache_type(project):
    project.call("dvc", "gc", "--workspace", "--force")
    project.call("dvc", "config", "cache.type", "symlink")
    assert parse_executed_stages(project.call("churnlab", "keep", "C-0.01")) == STAGES[-3:]
    assert project.model.C == 0.01
    assert (project / "models/model.json").is_symlink()
    assert is_up_to_date(project)


def test_a_failure_leaves_the_workspace_unchanged(project):
    (project / TABLE_PATH).write_bytes(NEWER_TABLE.replace(b"churn", b"left", 1))
    expected_files = project.read_files(*WORKSPACE_PATHS)
    with raises_error("stage-failed", match="select_features"):
        project.run_command("keep", "C-0.01")
    with raises_error("unknown-revision", match="C-9"):
        project.run_command("keep", "C-9")
    assert project.read_files(*WORKSPACE_PATHS) == expected_files


def test_a_newer_download_is_not_replaced(project, serve):
    download = project / "data/raw/download"
    project.set({"data.url": serve((200, SAMPLE.read_bytes()), (200, NEWER_TABLE))}).reproduce("download")
    project.call("churnlab", "sweep", "train.C=0.02")
    project.reproduce("--force", "download")
    project.call("churnlab", "keep", "C-0.02")
    assert download.read_bytes() == NEWER_TABLE
    assert len(serve.requests) == 2

    edited_table = NEWER_TABLE[: NEWER_TABLE.rindex(b"SYN")]
    download.write_bytes(edited_table)
    with raises_error("fetched-data-changed", match="data/raw/download"):
        project.run_command("keep", "C-0.02")
    assert download.read_bytes() == edited_table


def test_a_project_in_a_subdirectory_of_a_repository(swept_project, tmp_path):
    project, repo = swept_project.copy(tmp_path / "outer/churn"), Project(tmp_path / "outer")
    shutil.rmtree(project / ".git")
    repo.call("git", "init")
    repo.commit()
    project.call("churnlab", "sweep", "train.C=0.02")
    assert parse_executed_stages(project.call("churnlab", "keep", "C-0.02")) == ["report"]
    assert project.model.C == 0.02
    (experiment,) = repo.call("git", "for-each-ref", "--format=%(refname)", "refs/exps").split()
    changed_paths = repo.call("git", "diff", "--name-only", "HEAD", experiment, "--", ".", ":!churn/reports").split()
    assert changed_paths == ["churn/dvc.lock", "churn/params.yaml"]
