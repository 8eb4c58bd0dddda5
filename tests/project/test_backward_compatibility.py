"""Backward compatibility with projects created by the code of earlier releases."""

import io
import json
import subprocess
import tarfile
from contextlib import chdir
from importlib.metadata import version

import numpy as np
import pytest
from support import ROOT, SAMPLE, STAGES, Project

from churnlab.core.filesystem import write_text
from churnlab.experiments.comparison import compare_experiments
from churnlab.synthetic_records import EXPORT_DATE, SyntheticBusiness

pytestmark = pytest.mark.slow

RELEASE_COMMITS = {"0.1.0": "2b3fc00", "0.2.0": "b1e89dd"}


def extract_release(release, directory):
    """Extract `release` below `directory`, and return a function that runs its churnlab command in a project."""
    archive = subprocess.run(["git", "archive", RELEASE_COMMITS[release]], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this test requires the repository's history")
    source_directory = directory / release / "src"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(source_directory.parent, filter="data")
    write_text(source_directory / f"churnlab-{release}.dist-info/METADATA", f"Name: churnlab\nVersion: {release}\n")
    return lambda project, *arguments: project.call("python", "-m", "churnlab", *arguments, PYTHONPATH=source_directory)


def parse_leaderboard(output):
    (group,) = json.loads(output)["groups"]
    return {entry["name"]: (entry["params"], entry["log_loss"], entry["verdict"]) for entry in group["experiments"]}


def test_a_labeled_table_project_of_0_1_0_can_be_scored_compared_upgraded_and_run(tmp_path):
    run_old_release = extract_release("0.1.0", tmp_path)
    project, compare_arguments = Project(tmp_path / "study"), ["compare", "C-0.001", "C-1", "--json"]
    run_old_release(Project(tmp_path), "init", project.directory, "--data", SAMPLE, "--target", "churn")
    project.set({"split.test_size": 0.25}).reproduce()
    run_old_release(project.commit(), "sweep", "train.C=0.001,1")
    run_old_release(project, "score", SAMPLE, "-o", "old.csv")
    old_leaderboard = parse_leaderboard(run_old_release(project, *compare_arguments))
    assert project.read_json(".churnlab.json")["version"] == "0.1.0"
    assert project.read_json("models/model.json")["rules"]

    project.call("churnlab", "score", SAMPLE, "-o", "new.csv")
    old_scores, new_scores = project.read_csv("old.csv"), project.read_csv("new.csv")
    assert new_scores["probability"].to_numpy() == pytest.approx(old_scores["probability"], abs=1e-12)
    assert new_scores["prediction"].equals(old_scores["prediction"])
    assert parse_leaderboard(project.call("churnlab", *compare_arguments)) == old_leaderboard

    project.call("churnlab", "upgrade")
    assert "\n\n  " not in (project / "params.yaml").read_text()  # No key follows the empty line after its section.
    assert project.read_json(".churnlab.json")["version"] == version("churnlab")
    assert project.reproduce() == STAGES
    assert project.read_json("models/model.json")["format"] == 3
    assert project.findings["split"]["test_rows"] == 1000
    new_leaderboard = parse_leaderboard(project.commit().call("churnlab", *compare_arguments, "HEAD"))
    assert new_leaderboard["C-0.001"] == old_leaderboard["C-0.001"]
    assert new_leaderboard["HEAD"][0] == {"train.C": "auto"}
    with chdir(project.directory):
        (group,) = compare_experiments(["C-0.001", "C-1"]).groups
    assert group.recommended.experiment.has_other_code
    project.call("churnlab", "keep", "C-0.001")
    assert project.model.C == 0.001


def test_a_subscriptions_project_of_0_2_0_can_be_scored_reviewed_compared_and_upgraded(tmp_path):
    run_old_release = extract_release("0.2.0", tmp_path)
    project, business = Project(tmp_path / "study"), SyntheticBusiness.simulate(3000)
    review_date = EXPORT_DATE + np.timedelta64(30, "D")
    business.export().to_csv(tmp_path / "accounts.csv", index=False)
    business.export(review_date).to_csv(tmp_path / "later.csv", index=False)
    init_options = ["--data", "accounts.csv", "--target", "cancel_date", "--horizon", 30]
    run_old_release(Project(tmp_path), "init", "study", *init_options)
    project.set({"train.rules": 0}).reproduce()
    run_old_release(project.commit(), "sweep", "train.C=0.001,1")
    score_arguments = ["score", "--top", 500, "--as-of", EXPORT_DATE, "-o"]
    review_arguments = ["review", "old.csv", "../later.csv", "--as-of", review_date, "--json"]
    compare_arguments = ["compare", "C-0.001", "C-1", "--json"]
    run_old_release(project, *score_arguments, "old.csv")
    old_review = json.loads(run_old_release(project, *review_arguments))
    old_leaderboard = parse_leaderboard(run_old_release(project, *compare_arguments))
    assert project.read_json("models/model.json")["format"] == 2

    project.call("churnlab", *score_arguments, "new.csv")
    old_scores, new_scores = project.read_csv("old.csv"), project.read_csv("new.csv")
    assert new_scores["customer_id"].equals(old_scores["customer_id"])
    assert new_scores["probability"].to_numpy() == pytest.approx(old_scores["probability"], abs=1e-12)
    new_review = json.loads(project.call("churnlab", *review_arguments))
    for key in ("judged", "actual_rate", "roc_auc", "caught_share"):
        assert new_review[key] == pytest.approx(old_review[key]), key
    assert parse_leaderboard(project.call("churnlab", *compare_arguments)) == old_leaderboard

    project.call("churnlab", "upgrade")
    assert project.reproduce() == STAGES
    assert project.read_json("models/model.json")["format"] == 3
    assert json.loads(project.call("churnlab", *review_arguments))["roc_auc"] == pytest.approx(old_review["roc_auc"])
    assert parse_leaderboard(project.commit().call("churnlab", *compare_arguments)) == old_leaderboard
