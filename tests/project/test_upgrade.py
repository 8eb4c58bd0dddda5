"""Updating a project's code with `churnlab upgrade`."""

import pytest
from support import ROOT, Project, init_project, make_dataset, raises_error

from churnlab.core.filesystem import write_text
from churnlab.project import template
from churnlab.project.upgrade import upgrade_project

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path):
    table = tmp_path / "export.csv"
    make_dataset(400).rename(columns={"churn": "Left us"}).to_csv(table, index=False)
    init_project(tmp_path / "study", str(table), {"data.target": "Left us"})
    return Project(tmp_path / "study")


@pytest.fixture
def newer_release(project, monkeypatch):
    """Simulate an installed release that changes one file, adds one and removes one."""
    code_files = template.read_code_files() | {"src/train.py": b"# newer\n", "src/churnlab/added.py": b""}
    del code_files["src/churnlab/synthetic.py"]
    monkeypatch.setattr(template, "read_code_files", lambda: code_files)


def test_upgrade_updates_code_and_preserves_params(project, newer_release):
    params_path = project.set({"train.C": 0.25}) / "params.yaml"
    lines = [line for line in params_path.read_text().splitlines(True) if "epochs" not in line]
    params_path.write_text("".join(["# user comment\n", *lines]))
    result = upgrade_project(project.directory)
    assert result.added_keys == ["train.epochs"]
    assert (project / "src/train.py").read_text() == "# newer\n"
    assert (project / "src/churnlab/added.py").exists()
    assert not (project / "src/churnlab/synthetic.py").exists()
    for text in ("# user comment", "C: 0.25", "target: Left us", "epochs: 2000"):
        assert text in params_path.read_text()


def test_upgrade_refuses_to_overwrite_an_edit(project, newer_release):
    (project / "src/train.py").write_text("# edited\n")
    expected_files = project.read_files("src", "params.yaml")
    with raises_error("edited-files", match=r"src/train\.py"):
        upgrade_project(project.directory)
    assert project.read_files("src", "params.yaml") == expected_files


def test_upgrade_updates_gitignore_rules_and_preserves_other_lines(project, capsys):
    old_rules = (ROOT / "tests/released/gitignore-0.1.0").read_text()
    (project / ".gitignore").write_text(f"reports/report.html\n{old_rules}!/queries.sql\n/added_by_dvc")
    for name in ("reports/calls.csv", "old.sqlite", "queries.sql"):
        write_text(project / name, "x")
    project.commit().run_command("upgrade")
    expected = (ROOT / ".gitignore").read_text() + "reports/report.html\n!/queries.sql\n/added_by_dvc\n"
    assert (project / ".gitignore").read_text() == expected
    output = capsys.readouterr()
    assert "dvc repro" in output.out
    assert "old.sqlite, reports/calls.csv," in output.err
    assert "queries.sql" not in output.err

    project.run_command("upgrade")
    assert (project / ".gitignore").read_text() == expected
    assert "dvc repro" not in capsys.readouterr().out


def test_a_corrupt_manifest_is_rejected(project):
    for content in ("", "[]", "{}", '{"version": "new", "files": {}}', '{"version": "0.1.0", "files": [1]}'):
        (project / ".churnlab.json").write_text(content)
        with raises_error("damaged-manifest", match=r"\.churnlab\.json"):
            upgrade_project(project.directory)
