"""The score command: model provenance checks and overwrite protection."""

import re
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
from support import LINEAR_SETTINGS, SAMPLE, raises_error

from churnlab.cli.score import score
from churnlab.scoring.overwrite_protection import open_output

TABLE_PATH = "data/customers.csv"


def run_score(directory, output="calls.csv", model=None, force=False, table=SAMPLE):
    with chdir(directory):
        score(Path(output), Path(table), model=model, top=5, force=force)


@pytest.mark.slow
def test_model_of_another_commit_is_rejected_with_working_remedy(repo):
    run_score(repo.directory, "first.csv")
    repo.set(LINEAR_SETTINGS).reproduce("evaluate")
    repo.commit().call("git", "checkout", "HEAD~1")
    for model in (None, repo / "models/model.json"):
        with raises_error("model-differs-from-lock", match=r"^models/model\.json") as raised:
            run_score(repo.directory, model=model)
    repo.call(*re.search(r"`(dvc checkout .*?)`", str(raised.value))[1].split())
    run_score(repo.directory)
    assert (repo / "calls.csv").read_bytes() == (repo / "first.csv").read_bytes()


@pytest.mark.slow
def test_decision_or_model_not_in_lock_file_is_rejected(repo):
    decision = repo / "models/decision.json"
    decision.write_text('{"threshold": 0.01}')
    with raises_error("model-differs-from-lock", match=r"^models/decision\.json"):
        run_score(repo.directory)
    decision.unlink()
    with raises_error("model-differs-from-lock", match=r"^models/decision\.json"):
        run_score(repo.directory)
    (repo / "dvc.lock").unlink()
    with raises_error("model-not-in-lock", match=r"models/model\.json"):
        run_score(repo.directory)


@pytest.mark.slow
def test_a_threshold_chosen_for_an_earlier_model_is_stale(repo, capsys):
    repo.set(LINEAR_SETTINGS).reproduce("train")
    run_score(repo.directory)
    assert re.search(r"stale.*evaluate", capsys.readouterr().err)


@pytest.mark.slow
def test_symlinks_into_dvc_cache_bypass_no_check(repo, tmp_path, capsys):
    repo.call("dvc", "config", "cache.type", "symlink")
    repo.call("dvc", "config", "cache.dir", tmp_path / "cache")
    shutil.copy(SAMPLE, repo / TABLE_PATH)
    repo.call("dvc", "add", TABLE_PATH)
    repo.set(LINEAR_SETTINGS | {"data.file": TABLE_PATH}).reproduce("evaluate")
    assert (repo / TABLE_PATH).is_symlink()
    assert (repo / "models/model.json").is_symlink()
    copied_model = shutil.copytree(repo / "models", tmp_path / "models") / "model.json"
    for directory, model in [(repo.directory, None), (tmp_path, repo / "models/model.json"), (tmp_path, copied_model)]:
        with raises_error("output-is-training-data"):
            run_score(directory, repo / TABLE_PATH, model, force=True)
    assert (repo / TABLE_PATH).read_bytes() == SAMPLE.read_bytes()
    run_score(repo.set({"train.C": 3}).directory, model=Path("models/model.json"))
    assert re.search(r"stale.*train\.C", capsys.readouterr().err)


@pytest.mark.parametrize(("suffix", "writer"), [("csv", "to_csv"), ("parquet", "to_parquet"), ("xlsx", "to_excel")])
@pytest.mark.slow
def test_only_earlier_scores_are_replaced_unless_forced(first_run, tmp_path, suffix, writer):
    output = tmp_path / f"file.{suffix}"
    getattr(pd.DataFrame({"name": ["a"], "probability": [0.5]}), writer)(output)
    for content in (output.read_bytes(), b"\xff\x00 not a table"):
        output.write_bytes(content)
        with raises_error("output-exists", match="--force"):
            run_score(first_run.directory, output)
        assert output.read_bytes() == content
    run_score(first_run.directory, output, force=True)
    assert output.read_bytes() != content
    run_score(first_run.directory, output)


@pytest.mark.slow
def test_scores_with_a_column_of_notes_added_are_not_replaced(first_run, tmp_path):
    output = tmp_path / "calls.csv"
    run_score(first_run.directory, output)
    pd.read_csv(output).assign(notes="call back").to_csv(output, index=False)
    with raises_error("output-exists", match="--force"):
        run_score(first_run.directory, output)
    assert "call back" in output.read_text()


@pytest.mark.slow
def test_force_never_overwrites_the_input(first_run, tmp_path):
    table = shutil.copy(SAMPLE, tmp_path / "current.csv")
    (tmp_path / "link.csv").symlink_to(table)
    for output in (table, tmp_path / "link.csv"):
        with raises_error("output-is-input"):
            run_score(first_run.directory, output, force=True, table=table)
    assert table.read_bytes() == SAMPLE.read_bytes()


@pytest.mark.slow
def test_force_option_overwrites_unrelated_file(first_run, tmp_path):
    (tmp_path / "notes.csv").write_text("my notes")
    first_run.call("churnlab", "score", SAMPLE, "-o", tmp_path / "notes.csv", "--force")
    assert "reason_1" in (tmp_path / "notes.csv").read_text()


@pytest.mark.slow
def test_missing_git_gives_scores_or_error_without_traceback(repo):
    bin_directory = Path(sys.executable).parent
    script = f'"{bin_directory}/churnlab" score "{SAMPLE}" -o calls.csv || true'
    last_line = repo.call(shutil.which("sh"), "-c", script, PATH=bin_directory).splitlines()[-1]
    assert (repo / "calls.csv").exists() or (last_line.startswith("error:") and "git" in last_line)


@pytest.mark.slow
def test_a_list_with_a_control_group_is_replaced_only_with_force(first_run, tmp_path):
    command = ["score", "-o", tmp_path / "calls.csv", "--top", 50]
    first_run.run_command(*command, "--holdout", 0.2)
    with raises_error("output-exists", match="churnlab review"):
        first_run.run_command(*command)
    first_run.run_command(*command, "--force")
    assert "control" not in pd.read_csv(tmp_path / "calls.csv")


@pytest.mark.parametrize("name", ["calls.csv", "copy.csv"])
@pytest.mark.parametrize(
    "edit", [lambda text: text.replace("typical", "called", 1), lambda text: text.rsplit("\n", 2)[0]]
)
@pytest.mark.slow
def test_a_list_with_an_edited_cell_or_a_deleted_row_is_not_replaced(first_run, tmp_path, name, edit):
    run_score(first_run.directory, tmp_path / "calls.csv")
    edited = edit((tmp_path / "calls.csv").read_text())
    (tmp_path / name).write_text(edited)
    with raises_error("output-exists", match="edited"):
        run_score(first_run.directory, tmp_path / name)
    assert (tmp_path / name).read_text() == edited


def test_concurrent_runs_leave_one_complete_file(tmp_path):
    output = tmp_path / "scores.csv"
    with open_output(output, [], force=True) as first_path, first_path.open("w") as first_file:
        print("first run", file=first_file, flush=True)
        with open_output(output, [], force=True) as second_path:
            second_path.write_text("second run\n" * 5)
        print("first run", file=first_file)
    assert output.read_text() == "first run\n" * 2
