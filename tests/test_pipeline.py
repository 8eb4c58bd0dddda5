"""The pipeline, run by real DVC."""

import json
import re
import shutil

import pytest
from support import SAMPLE, STAGES

pytestmark = pytest.mark.slow

OUTPUT_PATHS = ["data", "models", "reports", "dvc.lock"]


def test_a_second_run_does_nothing_and_a_forced_run_is_byte_identical(repo):
    expected_files = repo.read_files(*OUTPUT_PATHS)
    assert repo.reproduce() == []
    assert repo.reproduce("--force") == STAGES
    assert repo.read_files(*OUTPUT_PATHS) == expected_files


def test_a_change_reruns_only_dependent_stages(repo):
    assert repo.set({"train.C": 0.01}).reproduce() == ["train", "evaluate", "report"]
    changes = json.loads(repo.call("dvc", "metrics", "diff", "--json"))["reports/metrics.json"]
    assert changes["cv.log_loss"]["diff"] > 0
    repo.call("dvc", "plots", "diff")
    page = (repo / "dvc_plots/index.html").read_text()
    for title in ("ROC curve", "Precision", "Calibration", "Gains", "Cost", "Confusion"):
        assert title in page

    assert repo.set({"campaign.contact_cost": 5}).reproduce() == ["evaluate", "report"]
    with (repo / "src/churnlab/model/newton.py").open("a") as file:
        file.write("TOLERANCE = 1e-7\n")
    assert repo.reproduce("evaluate") == ["train", "evaluate"]


def test_experiments_contain_no_customer_file(repo):
    shutil.copy(SAMPLE, repo / "customers.csv")
    repo.call("dvc", "exp", "run", "evaluate", "--temp", "--name", "temporary", "-S", "train.C=1e-3")
    repo.call("dvc", "exp", "run", "evaluate", "--name", "in-workspace", "-S", "data.file=customers.csv")
    experiment_table = repo.call("dvc", "exp", "show", "--csv")
    for text in ("temporary", "in-workspace", "0.001", "cv.log_loss"):
        assert text in experiment_table
    assert "customers.csv" not in repo.call("git", "log", "--all", "--name-only", "--format=")
    assert len(json.loads(repo.call("churnlab", "compare", "--json"))["groups"][0]["experiments"]) == 3


def test_push_and_pull_with_a_local_remote(repo, tmp_path):
    expected_files = repo.read_files(*OUTPUT_PATHS)
    repo.call("dvc", "remote", "add", "--default", "shared", tmp_path / "remote")
    repo.call("dvc", "push")
    for directory in (".dvc/cache", "models", "data/table", "data/split"):
        shutil.rmtree(repo / directory)
    repo.call("dvc", "pull")
    assert repo.read_files(*OUTPUT_PATHS) == expected_files


def test_a_stage_error_is_printed_without_a_traceback(repo):
    output = repo.set({"train.C": -1}).call("dvc", "repro", fails=True)
    assert re.search(r"error: .*train\.C.*-1", output)
