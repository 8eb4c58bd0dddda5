"""Benchmark how churnlab's run time scales with table size, and the run time of each command."""

import time

import history
import pandas as pd
import tables
from harness import LARGE_ROW_COUNT, measure_command, measure_repro

import churnlab

STAGES = ["download", "select_features", "split", "train", "evaluate", "report"]
SCALING_HEADERS = ["All defaults", "Seconds", "Times the row above", "GB"]


def _measure_projects(projects):
    """Yield a row for SCALING_HEADERS for each (label, directory) in `projects`.

    `projects` must be lazy, because creating a project replaces the previous one.
    """
    previous_usage = None
    for label, project in projects:
        usage = measure_repro(project)
        yield [label, usage.seconds, previous_usage and usage.seconds / previous_usage.seconds, usage.gigabytes]
        previous_usage = usage


def measure_column_scaling(context):
    """Time the pipeline as the number of columns or levels doubles."""

    def create_project(table):
        table.to_csv(path := context.work_directory / "table.csv", index=False)
        return context.create_project(path)[0]

    yield SCALING_HEADERS
    yield from _measure_projects(
        (f"3,000 rows, {count:,} numbers", create_project(tables.make_wide_table(3_000, column_count=count)))
        for count in (475, 950, 1900)
    )
    yield from _measure_projects(
        (
            f"20,000 rows, {column_count} columns of {level_count} levels",
            create_project(tables.make_categorical_table(20_000, column_count=column_count, level_count=level_count)),
        )
        for column_count, level_count in ((10, 50), (10, 100), (20, 100))
    )


def measure_row_scaling(context):
    """Time the pipeline as the number of rows or events grows tenfold."""
    yield SCALING_HEADERS
    yield from _measure_projects(
        (f"Telco, {row_count:,} rows", context.create_project(context.prepare_table("Telco", row_count))[0])
        for row_count in (LARGE_ROW_COUNT, 10 * LARGE_ROW_COUNT)
    )
    yield from _measure_projects(
        (
            f"churnsim, {copy_count} × 7.6 million events",
            history.create_churnsim_project(context, history.prepare_churnsim_log(context, copy_count))[0],
        )
        for copy_count in (1, 10)
    )


def measure_commands(context):
    """Time each command and stage, in seconds, on several tables."""
    yield ["Table", "init", "repro", *STAGES, "new C", "sweep of 2", "compare", "score", "call list", "predict_proba"]
    for row_count in (7_000, 200_000):
        for table_name in ("Telco", "cities", "categories", "rare", "wide"):
            table_path = context.prepare_table(table_name, row_count)
            project, init_usage = context.create_project(table_path)
            yield [
                f"{table_name}, {row_count:,}",
                init_usage.seconds,
                *_measure_project_commands(project),
                _measure_predict_proba(project, table_path),
            ]
    log_path = history.prepare_churnsim_log(context)
    project, init_usage = history.create_churnsim_project(context, log_path)
    table_path = context.public_data_directory / history.CHURNSIM_SUBSCRIPTIONS
    yield [
        "churnsim",
        init_usage.seconds,
        *_measure_project_commands(project),
        _measure_predict_proba(project, table_path, events=pd.read_csv(log_path)),
    ]


def _measure_project_commands(project):
    commands = [
        ["dvc", "repro"],
        *(["python", f"src/{stage}.py"] for stage in STAGES),
        ["dvc", "exp", "run", "--set-param", "train.C=0.5"],
        ["churnlab", "sweep", "train.C=0.1,1"],
        ["churnlab", "compare"],
        ["churnlab", "score", "-o", "scores.csv"],
        ["churnlab", "score", "-o", "calls.xlsx", "--top", "1000"],
    ]
    return [measure_command(project, *command).seconds for command in commands]


def _measure_predict_proba(project, table_path, **options):
    model, frame = churnlab.load_model(project / "models/model.json"), pd.read_csv(table_path, na_values=[" "])
    start_time = time.perf_counter()
    model.predict_proba(frame, **options)
    return time.perf_counter() - start_time
