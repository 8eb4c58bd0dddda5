"""The rules of .gitignore, and the guard that keeps customer data out of git."""

import shutil
from contextlib import chdir

import pytest
from support import ROOT, SAMPLE, Project, raises_error

from churnlab.core import git
from churnlab.core.filesystem import write_text
from churnlab.experiments.pipeline import load_stages
from churnlab.project import gitignore

pytestmark = pytest.mark.slow

DATA_SUFFIXES = """
csv tsv tab psv txt dat jsonl ndjson xls xlsx ods parquet pq arrow feather orc avro sav dta sas7bdat rds pkl
sql dump bak db sqlite sqlite3 duckdb mdb accdb zip csv.gz tar tgz 7z bz2 xz zst rar"""


@pytest.fixture
def repository(project):
    shutil.copy(ROOT / ".gitignore", project.directory)
    project.call("git", "init")
    write_text(project / "data/sample.csv", SAMPLE.read_text())
    return project.commit()


def list_committable(repository, names):
    """Create the files `names`, and return the untracked files that git does not ignore."""
    for name in names:
        write_text(repository / name, "id,churn\n")
    return set(repository.call("git", "ls-files", "--others", "--exclude-standard").splitlines())


def test_git_ignores_tables_dumps_databases_and_archives_in_any_case(repository):
    names = [f"{stem}.{suffix}" for suffix in DATA_SUFFIXES.split() for stem in ("a", "docs/b")]
    names += [*map(str.upper, names), *map(str.title, names), "data/anything", "models/anything"]
    assert list_committable(repository, [*names, "notes.md"]) == {"notes.md"}


def test_git_ignores_backup_lock_and_swap_files_of_tables(repository):
    patterns = ["{}~", "{}.~2~", "{}.orig", "{}.1", "{}.12", "#{}#", ".#{}", ".{}.swp", ".{}.swo", ".~lock.{}#", "~${}"]
    names = [pattern.format(f"a.{suffix}") for pattern in patterns for suffix in ("csv", "TSV", "txt", "xlsx", "dta")]
    names += ["a.csv.old", "a.CSV.save", "a.tsv.tmp", "a.parquet.backup"]
    other_names = {"a.csv.dvc", "notes-0.1.0.md", "my.database.py", "plot.vl.json"}
    assert list_committable(repository, [*names, *other_names]) == other_names


def test_upgrade_drops_the_rules_that_were_replaced():
    rules = (ROOT / ".gitignore").read_bytes()
    assert gitignore.merge_rules(b"*.[cC][sS][vV]\n*.[tT][sS][vV]\n*.[pP][aA][rR][qQ][uU][eE][tT]\n") == rules


def test_only_stage_outputs_are_committable_in_reports(repository):
    with chdir(ROOT):
        stage_outputs = {name for stage in load_stages() for name in stage.git_outs}
    files = stage_outputs - {"reports/figures"} | {"reports/figures/roc.svg"}
    unexpected_names = [
        "calls.csv",
        "calls.json",
        "calls",
        "a.dvc",
        "plots/calls.csv",
        "figures/calls.csv",
        "old/checks.csv",
    ]
    assert list_committable(repository, [*files, *(f"reports/{name}" for name in unexpected_names)]) == files
    rules = (ROOT / ".gitignore").read_text().splitlines()
    allowed = {rule.removeprefix("!/").rstrip("/") for rule in rules if rule.startswith("!/reports/")}
    assert allowed == stage_outputs | {"reports/plots", "reports/figures/*.svg"}


@pytest.mark.parametrize("name", ["customers.odd", "reports/checks.csv", "data/sample.csv"])
def test_a_committable_table_is_rejected(repository, name):
    write_text(repository / name, "id,churn\n1,Yes\n")
    with raises_error("tracked-by-git"):
        repository.set({"data.file": name}).run_stages("download")


@pytest.mark.parametrize("location", ["other", "project/nested", "."])
def test_a_table_that_another_repository_tracks_is_read(repository, tmp_path, location):
    other = Project(tmp_path / location)
    write_text(other / "tables/customers.csv", "id,churn\n1,Yes\n")
    other.call("git", "init")
    other.call("git", "add", "tables")
    (repository / "link").symlink_to(other / "tables/customers.csv")
    for path in (other / "tables/customers.csv", other / "tables", "link"):
        repository.set({"data.file": str(path)}).run_stages("download")


def test_a_table_that_the_projects_enclosing_repository_would_commit_is_rejected(repository):
    write_text(repository / "customers.odd", "id,churn\n1,Yes\n")
    with raises_error("tracked-by-git"):
        Project.create_bare(repository / "study").set({"data.file": "../customers.odd"}).run_stages("download")


def test_a_temporary_experiment_checks_the_original_repository(repository, tmp_path, monkeypatch):
    write_text(repository / "customers.odd", "id,churn\n1,Yes\n")
    monkeypatch.setenv("DVC_ROOT", str(repository.directory))
    with raises_error("tracked-by-git"):
        Project.create_bare(tmp_path / "copy").set({"data.file": str(repository / "customers.odd")}).run_stages(
            "download"
        )


def test_the_guard_queries_the_repository_that_contains_the_path(repository, tmp_path, monkeypatch):
    other = Project(tmp_path / "other")
    write_text(other / "parts/0.parquet", "")
    other.call("git", "init")
    (repository / "elsewhere").symlink_to(other.directory)
    (repository / "link.csv").symlink_to(other / "calls.csv")
    (other / "link.csv").symlink_to(tmp_path / "calls.csv")
    monkeypatch.chdir(repository.directory)
    monkeypatch.setenv("GIT_DIR", str(repository / ".git"))
    monkeypatch.setenv("GIT_WORK_TREE", str(repository.directory))

    for name in ("calls.csv", "new/directory/calls.csv", ":calls.csv", "link.csv", "parts", "."):
        assert git.is_committable(other / name), name
    assert git.is_committable(repository / "elsewhere/calls.csv")
    assert git.is_committable(repository / "link.csv")
    for path in (repository / "calls.csv", repository / "new/calls.csv", tmp_path / "calls.odd"):
        assert not git.is_committable(path), path


@pytest.mark.parametrize("corrupt_file", [".git/HEAD", ".git/index", ".git/config"])
@pytest.mark.parametrize("name", ["calls.csv", "data"])
def test_the_guard_fails_closed_in_a_corrupt_repository(repository, tmp_path, corrupt_file, name):
    write_text(tmp_path / ".gitignore", "*\n")  # the enclosing repository must not be used as a fallback
    Project(tmp_path).call("git", "init")
    (repository / corrupt_file).write_text("[damaged")
    with raises_error("git-failed"):
        git.is_committable(repository / name)


def test_the_guard_fails_closed_in_another_users_repository(repository, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    with raises_error("git-failed", match="dubious ownership"):
        git.is_committable(repository / "calls.csv")


def test_without_git_only_a_path_in_no_repository_passes(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not git.is_committable(tmp_path / "calls.csv")
    with raises_error("git-missing", match=r"calls\.csv"):
        git.is_committable(repository / "calls.csv")
    with raises_error("git-missing"):
        git.run_git("status")
