"""Invariants of the repository: stage dependencies, dvc.lock, documentation links and the Python version."""

import ast
import hashlib
import re
import tomllib
from contextlib import chdir
from pathlib import Path

import pytest
from support import ROOT

from churnlab.core import paths
from churnlab.core.config import parse_yaml
from churnlab.experiments.pipeline import load_stages

with chdir(ROOT):
    PIPELINE = load_stages()


def find_imported_files(path, include_lazy_imports):
    """Yield the files under src/ that the `from` imports in `path` load."""
    tree = ast.parse((ROOT / path).read_bytes())
    for node in ast.walk(tree) if include_lazy_imports else tree.body:
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                parts = [*node.module.split("."), alias.name]
                for module in (Path("src", *parts[:end]) for end in range(1, len(parts) + 1)):
                    candidates = module.with_suffix(".py"), module / "__init__.py"
                    yield from (file for file in candidates if (ROOT / file).exists())


def get_external_inputs(locked_stage):
    """Return the params of a stage in dvc.lock, and those of its deps that no stage produces."""
    outputs = [name for stage in PIPELINE for name in stage.outs]
    deps = [dep for dep in locked_stage["deps"] if not any(map(Path(dep["path"]).is_relative_to, outputs))]
    return locked_stage.get("params"), deps


@pytest.mark.slow
@pytest.mark.parametrize("stage", PIPELINE, ids=lambda stage: stage.name)
def test_a_stage_depends_on_all_the_code_that_it_imports(stage):
    visited, pending = set(), [Path(stage.script)]
    while pending:
        visited.add(path := pending.pop())
        pending += set(find_imported_files(path, include_lazy_imports=path.name != "__init__.py")) - visited
    assert len(visited) > 5
    assert [path for path in visited if not any(map(path.is_relative_to, stage.deps))] == []


@pytest.mark.slow
def test_the_lock_file_is_current(first_run):
    """Outputs may differ in their last bits between machines, so this compares the inputs."""
    committed, reproduced = (parse_yaml((root / paths.LOCK).read_bytes(), "")["stages"] for root in (ROOT, first_run))
    for name, stage in committed.items():
        assert get_external_inputs(stage) == get_external_inputs(reproduced[name]), "run `dvc repro` and commit"
        for out in stage["outs"]:
            if re.match(r"reports/.*\.", out["path"]):
                assert hashlib.md5((ROOT / out["path"]).read_bytes()).hexdigest() == out["md5"]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_relative_links_in_the_docs_resolve(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_an_unsupported_python_version_is_reported(project):
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"].removeprefix(">=")
    major, minor = map(int, required.split("."))
    script = "import sys; sys.version_info = ({}, {}, 9); import churnlab"
    assert project.call("python", "-c", script.format(major, minor)) == ""
    output = project.call("python", "-c", script.format(major, minor - 1), fails=True)
    assert output.startswith("error: ")
    assert f"Python {required}" in output
    assert ".venv" in output
