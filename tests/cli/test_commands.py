"""Every command rejects corrupt project files and invalid options with a ChurnlabError."""

import json
import re
from contextlib import chdir
from unittest.mock import patch

import pytest
from support import SAMPLE, raises_error

from churnlab.cli import app
from churnlab.project import creation

COMMANDS = {
    "score": ["score", str(SAMPLE), "-o", "calls.csv"],
    "sweep": ["sweep", "train.C=1"],
    "compare": ["compare", "HEAD"],
    "keep": ["keep", "HEAD"],
}


def assert_rejected(directory, arguments, code, match):
    with chdir(directory), raises_error(code, match=match):
        app(arguments, standalone_mode=False)


@pytest.mark.slow
def test_a_corrupt_lock_file_is_rejected(repo):
    valid_content = (repo / "dvc.lock").read_bytes()
    for content in [
        b"",
        b"\xff\x00{[",
        b"<<<<<<< HEAD\n" + valid_content + b"=======\n>>>>>>> other\n",
        b"- a list",
        b"schema: '2.0'",
        b"stages: [train]",
        b"stages: {train: 2024-13-45}",
        b"stages: {train: {cmd: python}}",
        valid_content.replace(b"md5:", b"sum:"),
    ]:
        (repo / "dvc.lock").write_bytes(content)
        repo.commit()
        for arguments in COMMANDS.values():
            assert_rejected(repo.directory, arguments, "damaged-lock", r"dvc\.lock")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "commands"),
    [("reports/cross_validation.json", COMMANDS), ("data/raw/source.json", ["score", "compare"])],
)
def test_a_corrupt_json_record_is_rejected(repo, name, commands):
    mistyped_content = json.dumps(dict.fromkeys(repo.read_json(name), 1))
    for content in ["{", "[]", "{}", mistyped_content]:
        (repo / name).write_text(content)
        repo.commit()
        for command in commands:
            assert_rejected(repo.directory, COMMANDS[command], "damaged-file", re.escape(name))


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("init new --data a.csv --data=b.csv --target churn", "--data"),
        ("score a.csv -o b.csv --output c.csv", "--output"),
        ("sweep train.C=1 -j 1 -j 2", "--jobs"),
        ("compare --html a.html --html b.html", "--html"),
    ],
)
def test_a_repeated_single_value_option_is_rejected(tmp_path, command, option):
    assert_rejected(tmp_path, command.split(), "repeated-option", rf"{option} .*\b2\b")


def test_a_multiple_value_option_may_repeat():
    arguments = ["init", "new", "--data", "a.csv", "--target", "y", "--positive", "A", "--positive", "B"]
    with patch.object(creation, creation.create_project.__name__) as mock_create:
        app(arguments, standalone_mode=False)
    _, _, settings, _ = mock_create.call_args.args
    assert settings["data.positive"] == ["A", "B"]
