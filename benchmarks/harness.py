"""Shared benchmark infrastructure: generated tables, projects, and time and memory measurement of commands."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import tables
from pyarrow import compute, csv
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from churnlab.project.params_file import apply_settings

LARGE_ROW_COUNT = CHUNK_ROW_COUNT = 2_000_000
YARDSTICK_DIRECTORY = Path(__file__).with_name("yardstick")  # the baseline: a pandas and scikit-learn DVC pipeline
PUBLIC_FILES = {"Telco": "Telco-Customer-Churn.csv", "ChurnData": "ChurnData.csv"}
COMPARISON_HEADERS = ["Work", "churnlab, s", "Peer, s", "Times faster", "churnlab, GB", "Peer, GB"]
# Commands run under this minimal parent process, because a child inherits its parent's ru_maxrss.
PEAK_MEMORY_SCRIPT = """\
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


@dataclass(frozen=True, order=True)
class ResourceUsage:
    seconds: float
    gigabytes: float  # the peak resident memory of the largest process


def build_comparison_row(name, usage, peer_usage):
    """Return a row for COMPARISON_HEADERS."""
    speedup = peer_usage.seconds / usage.seconds
    return [name, usage.seconds, peer_usage.seconds, speedup, usage.gigabytes, peer_usage.gigabytes]


def measure_command(directory, *command, repeat_count=1):
    """Run `command` in `directory` `repeat_count` times, and return the ResourceUsage of the fastest run."""
    identity = {f"GIT_{role}_{field}": "benchmark" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | identity | {"PATH": search_path, "DVC_NO_ANALYTICS": "1"}
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"):  # These slow commands down.
        environment.pop(name, None)
    usages = []
    for _ in range(repeat_count):
        os.sync()  # Otherwise the time includes flushing the previous command's writes.
        start_time = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-S", "-c", PEAK_MEMORY_SCRIPT, *map(str, command)],
            cwd=directory,
            env=environment,
            capture_output=True,
            text=True,
        )
        if process.returncode:
            sys.exit(f"{command} failed in {directory}:\n{process.stderr}")
        usages.append(ResourceUsage(time.perf_counter() - start_time, int(process.stdout) / 1e9))
    return min(usages)


def measure_repro(project, *targets):
    """Return the ResourceUsage of `dvc repro --force` in the directory `project`."""
    return measure_command(project, "dvc", "repro", "--force", *targets)


def update_params(project, settings):
    """Write `settings`, which have dotted keys, to the params.yaml of `project`."""
    params_path = project / "params.yaml"
    params_path.write_text(apply_settings(params_path.read_text(), settings))


def _format_with_decimal_point(column):
    """Format integral floats as "1.0", as ChurnData.csv does. pandas does the same, but takes a minute."""
    if not pa.types.is_floating(column.type):
        return column
    suffixes = compute.if_else(compute.equal(compute.floor(column), column), ".0", "")
    return compute.binary_join_element_wise(column.cast(pa.string()), suffixes, "")


@dataclass(frozen=True)
class BenchmarkContext:
    work_directory: Path
    public_data_directory: Path

    def prepare_table(self, name, row_count=None):
        """Return the path of a CSV table, generating it on first use.

        `name` is a key of PUBLIC_FILES or of `tables.GENERATORS`. A public table is resampled to `row_count` rows, or
        used unchanged if `row_count` is None.
        """
        if row_count is None:
            return self.public_data_directory / PUBLIC_FILES[name]
        path = self.work_directory / f"{name}-{row_count}.csv"
        if not path.exists():
            with path.open("wb") as file:
                for offset in range(0, row_count, CHUNK_ROW_COUNT):
                    chunk_size = min(CHUNK_ROW_COUNT, row_count - offset)
                    if name in PUBLIC_FILES:
                        chunk = tables.resample_table(self.prepare_table(name), chunk_size, offset)
                    else:
                        chunk = tables.GENERATORS[name](chunk_size)
                    table = pa.Table.from_pandas(chunk)
                    if name == "ChurnData":
                        table = pa.table(list(map(_format_with_decimal_point, table.columns)), table.column_names)
                    csv.write_csv(table, file, csv.WriteOptions(include_header=not offset, quoting_style="none"))
        return path

    def create_project(self, table_path, settings=None, options=("--target", "churn")):
        """Run `churnlab init` with `options`. Return the project's directory and the ResourceUsage of the command."""
        project = self._clear_directory("churnlab-project")
        usage = measure_command(self.work_directory, "churnlab", "init", project, "--data", table_path, *options)
        update_params(project, settings or {})
        return project, usage

    def create_yardstick_project(self, table_path):
        """Return the directory of a new baseline project for `table_path`."""
        project = self._clear_directory("yardstick")
        shutil.copytree(YARDSTICK_DIRECTORY, project)
        (project / "pipeline.yaml").rename(project / "dvc.yaml")
        settings = {"data.source": str(table_path), "data.positive": "1.0" if "ChurnData" in table_path.name else "1"}
        if "Telco" in table_path.name:
            positive_label = DoubleQuotedScalarString("Yes")
            settings |= {"data.target": "Churn", "data.positive": positive_label, "data.drop": ["customerID"]}
        update_params(project, settings)
        for command in (["git", "init"], ["dvc", "init"], ["dvc", "config", "core.check_update", "false"]):
            measure_command(project, *command)
        return project

    def _clear_directory(self, name):
        shutil.rmtree(self.work_directory / name, ignore_errors=True)
        return self.work_directory / name
