"""Benchmark the user-facing commands against peer tools in a single run.

usage: CHURNLAB_PUBLIC_DATA=DIRECTORY python benchmarks/speed.py [BENCHMARK ...]

The default benchmarks are pipeline, sweep, score, predict, fit, events, doubling and scale.
These run only if they are named: commands, database, sampling and forecasts.
Tables are generated in a temporary directory, or cached in CHURNLAB_BENCH_FOLDER if that is set.
"""

import compileall
import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from database import measure_database_fetch
from fitting import measure_sampling_loss, measure_solvers
from growth import measure_column_scaling, measure_commands, measure_row_scaling
from harness import (
    COMPARISON_HEADERS,
    LARGE_ROW_COUNT,
    BenchmarkContext,
    build_comparison_row,
    measure_command,
    measure_repro,
    update_params,
)
from history import evaluate_forecasts, measure_event_features
from predicting import measure_prediction
from tabulate import tabulate

LINEAR_SETTINGS = {"train.C": 1, "train.rules": 0}
DEFAULT_SETTINGS = {"train.C": "auto", "train.rules": 25}
SWEEP_GRID = ["train.C=0.0003,0.001,0.003,0.01,0.03,0.1,0.3,1,3,10,30,100", "train.solver=lbfgs,liblinear"]


def measure_pipeline(context):
    """Compare `dvc repro`, with a linear model and with the defaults, with the yardstick pipeline."""
    yield COMPARISON_HEADERS
    for table_name, row_count, repeat_count in (
        ("Telco", LARGE_ROW_COUNT, 1),
        ("ChurnData", LARGE_ROW_COUNT, 1),
        ("wide", 200_000, 1),
        ("Telco", None, 3),
    ):
        table_path = context.prepare_table(table_name, row_count)
        peer_project = context.create_yardstick_project(table_path)
        project, _ = context.create_project(table_path)
        usages = []
        for _ in range(repeat_count):  # Interleaved, so that varying machine load affects all three equally.
            update_params(project, LINEAR_SETTINGS)
            linear_usage = measure_repro(project, "evaluate")
            update_params(project, DEFAULT_SETTINGS)
            usages.append((linear_usage, measure_repro(peer_project), measure_repro(project)))
        linear_usage, peer_usage, default_usage = map(min, zip(*usages, strict=True))
        label = f"{table_name}, {row_count or 7043:,} rows"
        yield build_comparison_row(f"Five stages, plain: {label}", linear_usage, peer_usage)
        yield build_comparison_row(f"Six stages, all defaults: {label}", default_usage, peer_usage)


def _commit_baseline(project):
    measure_repro(project)
    measure_command(project, "git", "add", "--all")
    measure_command(project, "git", "commit", "--message", "Baseline")


def measure_sweep(context):
    """Compare `churnlab sweep` with DVC's experiment queue on the yardstick pipeline."""
    yield COMPARISON_HEADERS[:4]
    table_path = context.prepare_table("Telco")
    peer_project = context.create_yardstick_project(table_path)
    _commit_baseline(peer_project)
    overrides = [f"--set-param={values}" for values in SWEEP_GRID]
    peer_seconds = measure_command(peer_project, "dvc", "exp", "run", "--queue", *overrides).seconds
    peer_seconds += measure_command(peer_project, "dvc", "exp", "run", "--run-all", "--jobs", "2").seconds
    for label, settings in (("plain", LINEAR_SETTINGS), ("all defaults", DEFAULT_SETTINGS)):
        project, _ = context.create_project(table_path, settings)
        _commit_baseline(project)
        seconds = measure_command(project, "churnlab", "sweep", *SWEEP_GRID, "--jobs", "2").seconds
        yield [f"24 experiments on Telco, {label}", seconds, peer_seconds, peer_seconds / seconds]


def measure_scoring(context):
    """Compare `churnlab score` on a large table with the yardstick's scoring script."""
    yield COMPARISON_HEADERS
    training_path, scoring_path = context.prepare_table("Telco"), context.prepare_table("Telco", LARGE_ROW_COUNT)
    peer_project = context.create_yardstick_project(training_path)
    project, _ = context.create_project(training_path)
    measure_repro(project)
    measure_command(peer_project, "python", "score.py", "fit", training_path, "Churn", "customerID")
    peer_usage = measure_command(peer_project, "python", "score.py", "score", scoring_path, "scores.csv", "customerID")
    usage = measure_command(project, "churnlab", "score", scoring_path, "-o", "scores.csv")
    yield build_comparison_row(f"Scoring Telco, {LARGE_ROW_COUNT:,} rows", usage, peer_usage)


# A benchmark takes a BenchmarkContext, and yields the headers and then the rows of its result table.
DEFAULT_BENCHMARKS = {
    "pipeline": measure_pipeline,
    "sweep": measure_sweep,
    "score": measure_scoring,
    "predict": measure_prediction,
    "fit": measure_solvers,
    "events": measure_event_features,
    "doubling": measure_column_scaling,
    "scale": measure_row_scaling,
}
BENCHMARKS = DEFAULT_BENCHMARKS | {
    "commands": measure_commands,
    "database": measure_database_fetch,
    "sampling": measure_sampling_loss,
    "forecasts": evaluate_forecasts,
}


def main(names):
    if "CHURNLAB_PUBLIC_DATA" not in os.environ or set(names) - set(BENCHMARKS):
        sys.exit(__doc__)
    compileall.compile_dir(sysconfig.get_path("purelib"), quiet=2)  # Without bytecode, the peers import slowly.
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(os.environ.get("CHURNLAB_BENCH_FOLDER", temporary_directory)).resolve()
        work_directory.mkdir(exist_ok=True)
        context = BenchmarkContext(work_directory, Path(os.environ["CHURNLAB_PUBLIC_DATA"]).resolve())
        for name in names or DEFAULT_BENCHMARKS:
            table = []
            for row in BENCHMARKS[name](context):
                table.append(row)
                print(*row, file=sys.stderr)  # Show progress, since a benchmark can take minutes.
            headers, *rows = table
            float_format = ".4f" if name in ("sampling", "forecasts") else ".2f"
            print(f"\n{name}\n\n{tabulate(rows, headers, 'github', floatfmt=float_format, intfmt=',')}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
