"""Which Python `make run` creates .venv with, and the check of its version."""

import shutil

import pytest
from support import ROOT, Project

from churnlab.project import template

PINNED_PYTHON = "python" + (ROOT / ".python-version").read_text().strip()


@pytest.mark.parametrize(
    ("version_file", "exit_codes", "arguments", "expected"),
    [
        (None, {PINNED_PYTHON: 0}, [], PINNED_PYTHON),
        (None, {PINNED_PYTHON: 127}, [], "python3"),  # a pyenv shim for a version that is not selected
        (None, {}, [], "python3"),
        (None, {PINNED_PYTHON: 0}, ["PYTHON=custom"], "custom"),
        ("3.99\n", {PINNED_PYTHON: 0, "python3.99": 0}, [], "python3.99"),
        ("# pinned\r\n3.99.1\r\n3.98\r\n", {"python3.99": 0}, [], "python3.99"),
    ],
)
@pytest.mark.slow
def test_make_prefers_the_pinned_python(tmp_path, version_file, exit_codes, arguments, expected):
    (tmp_path / "Makefile").write_bytes(template.read_code_files()["Makefile"])
    if version_file:
        (tmp_path / ".python-version").write_text(version_file)
    (bin_directory := tmp_path / "bin").mkdir()
    for program in ("make", "sed"):
        (bin_directory / program).symlink_to(shutil.which(program))
    for program, exit_code in exit_codes.items():
        (bin_directory / program).write_text(f"#!/bin/sh\nexit {exit_code}\n")
        (bin_directory / program).chmod(0o755)
    command = ["make", "--dry-run", ".venv/bin/python", *arguments]
    output = Project(tmp_path).call(*command, PATH=bin_directory, PYTHON=None, MAKEFLAGS=None, MAKELEVEL=None)
    assert output == f"{expected} -m venv .venv\n"


def test_version_check_runs_before_anything_is_installed(tmp_path):
    project = Project.copy_repository(tmp_path / "project")
    project.call("python", "-m", "venv", "--without-pip", ".venv")
    output = project.call("make", ".venv/installed", fails=True, MAKEFLAGS=None, MAKELEVEL=None, PYTHONPATH=None)
    assert "No module named pip" in output  # the step after the version check
