"""Test helpers. They run the pipeline either in this process, which is fast, or as a real DVC project."""

import json
import os
import runpy
import shutil
import subprocess
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import churnlab
from churnlab import ChurnlabError
from churnlab.cli import app
from churnlab.cli.score import score
from churnlab.core import paths
from churnlab.core.config import TrainParams
from churnlab.data.column_format import ColumnFormat
from churnlab.data.row_batch import CategoricalArray, RowBatch
from churnlab.data.schema import Column, ExclusionReason, ScreeningResult
from churnlab.experiments.dvc_adapter.cache import track_file
from churnlab.model.encoder_fitting import fit_encoders
from churnlab.model.fitting import train_model
from churnlab.model.training_set import TrainingSet
from churnlab.preprocessing.preprocessor import load_dataset
from churnlab.project.creation import create_project
from churnlab.project.params_file import apply_settings

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "data/sample.csv"
STAGES = [*paths.MODEL_STAGES, "report"]
LINEAR_SETTINGS = {"train.C": 1, "train.rules": 0}
TUTORIAL_SETTINGS = {
    "features.columns": ["tenure", "age", "address", "income", "ed", "employ", "equip"],
    "split.stratify": False,
    "train.solver": "liblinear",
    "train.C": 0.01,
    "train.rules": 0,
    "evaluate.threshold": 0.5,
}


@contextmanager
def raises_error(code, match=None):
    """Expect a ChurnlabError with `code`, raised directly or as the cause of a stage script's exit.

    `match` is a pattern for values in the message, such as a column's name. It should not hold English phrases.
    """
    with pytest.raises((ChurnlabError, SystemExit), match=match) as raised:
        yield raised
    error = raised.value.__cause__ if isinstance(raised.value, SystemExit) else raised.value
    assert getattr(error, "code", None) == code, raised.value


def init_project(*arguments):
    """Create a project as `churnlab init` does."""
    create_project(*arguments, track=track_file)


def get_public_path(name):
    """Return the path of a public churn table, or skip the test if they are not available."""
    if "CHURNLAB_PUBLIC_DATA" not in os.environ:
        pytest.skip("set CHURNLAB_PUBLIC_DATA to the directory of public churn tables (see docs/development.md)")
    return Path(os.environ["CHURNLAB_PUBLIC_DATA"], name)


def add_labels(table, log_odds, random):
    """Return `table` with a 0/1 `churn` column, drawn from `log_odds` with the generator `random`."""
    return table.assign(churn=(random.random(len(table)) < 1 / (1 + np.exp(-np.asarray(log_odds)))).astype(int))


def make_dataset(row_count, seed=0, slopes=(0.8, -0.6, 0.4, 0.0), extra=lambda table: 0):
    """Return standard normal columns x0, x1, ... and a label with log-odds X @ slopes - 1 + extra(table)."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(row_count, len(slopes))).round(3)).add_prefix("x")
    return add_labels(table, table.to_numpy() @ np.array(slopes) - 1 + extra(table), random)


def to_training_set(table):
    """Return the TrainingSet and the fitted encoders of a frame with a 0/1 `churn` column."""
    values, columns = {}, []
    for name in table.columns.drop("churn"):
        kind = "numeric" if pd.api.types.is_numeric_dtype(table[name]) else "categorical"
        codes, levels = pd.factorize(table[name])
        values[name] = (
            table[name].to_numpy(float, na_value=np.nan) if kind == "numeric" else CategoricalArray(codes, list(levels))
        )
        columns.append(Column(name, ColumnFormat(kind), kind, ScreeningResult(ExclusionReason.USABLE, "")))
    training_set = TrainingSet.from_batch(RowBatch(len(table), values, table["churn"].to_numpy(np.int8)))
    return training_set, fit_encoders(training_set, columns)


def fit_model(table, **train):
    """Return the model fitted to `table`, with `train` as the train section of the params."""
    return train_model(*to_training_set(table), TrainParams(**train)).model


def score_table(project, table, output="calls.csv", top=None, budget=None, keep=(), holdout=0, **dialect):
    """Run the score command on a frame or a path. Return the output as a frame if it is a CSV file."""
    if not isinstance(table, Path):
        table.to_csv(project / "current.csv", index=False, **dialect)
        table = Path("current.csv")
    with chdir(project.directory):
        score(Path(output), table, model=paths.MODEL, top=top, budget=budget, keep=list(keep), holdout=holdout)
    if output.endswith(".csv"):
        return project.read_csv(output, dtype={"customer_id": str})
    return None


class Project:
    """A project directory, with methods that run the pipeline in it and read its outputs."""

    def __init__(self, directory):
        self.directory = directory

    def __truediv__(self, name):
        return self.directory / name

    @staticmethod
    def create_bare(directory):
        """Create a project with only params.yaml, which is enough for `run_stages`."""
        directory.mkdir(exist_ok=True)
        shutil.copy(ROOT / "params.yaml", directory)
        return Project(directory)

    @staticmethod
    def copy_repository(directory):
        """Create a project from this repository's working tree, without its history."""
        command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(command, cwd=ROOT, text=True).splitlines():
            if (ROOT / name).exists():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, directory / name)
        return Project(directory)

    def copy(self, directory):
        return Project(shutil.copytree(self.directory, directory, symlinks=True))

    def set(self, settings):
        (self / "params.yaml").write_text(apply_settings((self / "params.yaml").read_text(), settings))
        return self

    def run_stages(self, *names):
        """Run stage scripts in this process. An error raises SystemExit with the message that a user would see."""
        with chdir(self.directory):
            for name in names:
                runpy.run_path(str(ROOT / "src" / f"{name}.py"), run_name="__main__")
        return self

    def run(self, table, settings=None, through="evaluate"):
        """Run the stages up to `through` from scratch on `table`: a frame, a file's text or bytes, or a path."""
        if not isinstance(table, Path):
            content = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
            (table := self / "customers.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        for output_directory in ("data", "models", "reports"):
            shutil.rmtree(self / output_directory, ignore_errors=True)
        return self.set({"data.file": str(table), **(settings or {})}).run_stages(*STAGES[: STAGES.index(through) + 1])

    def read(self, table, settings=None):
        """Return a frame of the parsed features and the label."""
        dataset, schema = load_dataset(self.run(table, settings, through="select_features") / paths.TABLE)
        batch = dataset.with_raw_dates.gather([column.name for column in schema.features])
        merged = {
            name: values.merge_levels()
            for name, values in batch.columns.items()
            if isinstance(values, CategoricalArray)
        }
        columns = {
            name: np.array(merged[name].levels)[merged[name].codes] if name in merged else batch.get_numeric(name)
            for name in batch.columns
        }
        return pd.DataFrame(columns).assign(churn=batch.label)

    def call(self, *command, fails=False, **environment):
        """Run `command` and return stdout + stderr. `fails` expects a non-zero status; None unsets a variable."""
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.directory,
            env={name: str(value) for name, value in (os.environ | environment).items() if value is not None},
            capture_output=True,
            text=True,
            timeout=280,
            start_new_session=True,  # so that a test can kill the whole command, and nothing else
        )
        output = result.stdout + result.stderr
        assert bool(result.returncode) == fails, output
        assert "Traceback" not in output, output
        return output

    def commit(self):
        self.call("git", "add", "--all")
        self.call("git", "commit", "--allow-empty", "--message", "Results")
        return self

    def reproduce(self, *options):
        """Run `dvc repro`, and return the names of the stages that ran."""
        output = self.call("dvc", "repro", *options)
        return [name for name in STAGES if f"Running stage '{name}'" in output]

    def read_files(self, *names):
        """Return the bytes of the named files, and of the files in the named directories, by relative path."""
        files = [file for name in names for file in (self / name, *(self / name).rglob("*")) if file.is_file()]
        return {file.relative_to(self.directory): file.read_bytes() for file in files if file.suffix != ".pyc"}

    def read_json(self, name):
        return json.loads((self / name).read_bytes())

    def read_csv(self, name, **options):
        return pd.read_csv(self / name, **{"keep_default_na": False, "na_values": [""]} | options)

    @property
    def model(self):
        return churnlab.load_model(self / paths.MODEL)

    @property
    def findings(self):
        return self.read_json(paths.FINDINGS)

    @property
    def folds(self):
        return np.load(self / paths.FOLDS)

    @property
    def roles(self):
        return self.read_csv("reports/columns.csv").set_index("column")["role"].to_dict()

    @property
    def failed_checks(self):
        return {check["code"]: check for check in self.findings["checks"] if check["status"] == "failed"}

    def train_with_log(self, table, log, settings=None):
        """Run the stages up to evaluate on dated records, whose end column is cancel_date, and one event log."""
        (self / "data/events").mkdir(parents=True, exist_ok=True)
        table.to_csv(self / "customers.csv", index=False)
        log.to_csv(self / "data/events/events.csv", index=False)
        dated = {"data.target": "cancel_date", "history.horizon": 90, "history.events": ["data/events/events.csv"]}
        return self.set({"data.file": "customers.csv"} | dated | (settings or {})).run_stages(*paths.MODEL_STAGES)

    def run_command(self, *arguments):
        """Run a churnlab command in this process. Invalid input raises ChurnlabError."""
        with (
            chdir(self.directory),
            patch("churnlab.project.params_file.find_project_root", return_value=self.directory),
        ):
            app(list(map(str, arguments)), standalone_mode=False)
