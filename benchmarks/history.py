"""Benchmark dated records: out-of-time accuracy, and the time to compute features from an event log.

usage: CHURNLAB_PUBLIC_DATA=DIRECTORY python benchmarks/speed.py forecasts events
"""

import numpy as np
import pandas as pd
import pyarrow as pa
from harness import COMPARISON_HEADERS, YARDSTICK_DIRECTORY, build_comparison_row, measure_command
from pyarrow import csv, parquet
from sklearn.metrics import log_loss, roc_auc_score

CDNOW_CUTOFF, CDNOW_HORIZON_DAYS = pd.Timestamp("1998-04-01"), 90
CHURNSIM_CUTOFFS, CHURNSIM_HORIZON_DAYS = pd.to_datetime(["2020-08-02", "2020-09-01", "2020-10-01"]), 30
CHURNSIM_SUBSCRIPTIONS, CHURNSIM_EVENTS = "history/churnsim/subscriptions.csv", "history/churnsim/events.parquet"


def _train_and_score(context, table_path, *init_options):
    """Return the churn probability by customer id, computed with the command-line interface."""
    project, _ = context.create_project(table_path, options=init_options)
    measure_command(project, "dvc", "repro", "evaluate")
    measure_command(project, "churnlab", "score", "-o", "scores.csv")
    return pd.read_csv(project / "scores.csv", index_col=0)["probability"]


def _compute_metrics(labels, risks):
    return [len(labels), labels.mean(), risks.mean(), roc_auc_score(labels, risks), log_loss(labels, risks)]


def _backtest_cdnow(context, cutoff):
    purchases = pd.read_csv(context.public_data_directory / "history/cdnow.csv")
    days = (pd.to_datetime(purchases["date"], format="%Y%m%d") - cutoff).dt.days
    purchases[days < 0].to_csv(table_path := context.work_directory / "cdnow.csv", index=False)
    active_ids = purchases["customer_id"][(days >= -365) & (days < 0)].unique()
    labels = ~np.isin(active_ids, purchases["customer_id"][(days >= 0) & (days < CDNOW_HORIZON_DAYS)])
    risks = _train_and_score(context, table_path, "--inactive", CDNOW_HORIZON_DAYS)
    return _compute_metrics(labels, risks[active_ids])


def _backtest_churnsim(context, cutoff):
    table_path, log_path = context.work_directory / "subscriptions.csv", context.work_directory / "events.parquet"
    data_directory = context.public_data_directory
    periods = pd.read_csv(data_directory / CHURNSIM_SUBSCRIPTIONS, parse_dates=["start_date", "end_date"])
    periods[periods["start_date"] < cutoff].to_csv(table_path, index=False)
    pd.read_parquet(data_directory / CHURNSIM_EVENTS, filters=[("event_date", "<", cutoff.date())]).to_parquet(log_path)
    accounts = periods.groupby("account_id").agg(start=("start_date", "min"), end=("end_date", "max"))
    active_accounts = accounts[(accounts["start"] < cutoff) & (accounts["end"] >= cutoff)]
    labels = active_accounts["end"] < cutoff + pd.Timedelta(days=CHURNSIM_HORIZON_DAYS)
    risks = _train_and_score(context, table_path, *_get_churnsim_options(log_path))
    return _compute_metrics(labels, risks[active_accounts.index])


def _get_churnsim_options(log_path):
    return "--target", "end_date", "--events", log_path, "--horizon", CHURNSIM_HORIZON_DAYS


def evaluate_forecasts(context):
    """Train on the data before each cutoff date, and evaluate on the outcomes after it."""
    yield ["Data and cut", "Customers", "Left", "Mean risk", "AUC", "Log loss"]
    yield [f"cdnow, {CDNOW_CUTOFF:%F}", *_backtest_cdnow(context, CDNOW_CUTOFF)]
    results = [_backtest_churnsim(context, cutoff) for cutoff in CHURNSIM_CUTOFFS]
    yield from ([f"churnsim, {cutoff:%F}", *result] for cutoff, result in zip(CHURNSIM_CUTOFFS, results, strict=True))
    yield ["churnsim, mean", None, *np.mean(results, axis=0)[1:]]


def prepare_churnsim_log(context, copy_count=1):
    """Return the path of a CSV file that holds each churnsim event `copy_count` times, writing it on first use."""
    path = context.work_directory / f"events-{copy_count}.csv"
    if not path.exists():
        table = parquet.read_table(context.public_data_directory / CHURNSIM_EVENTS)
        csv.write_csv(pa.concat_tables([table] * copy_count), path, csv.WriteOptions(quoting_style="none"))
    return path


def create_churnsim_project(context, log_path):
    """Return the directory of a new churnsim project, and the ResourceUsage of `churnlab init`."""
    table_path = context.public_data_directory / CHURNSIM_SUBSCRIPTIONS
    return context.create_project(table_path, options=_get_churnsim_options(log_path))


def measure_event_features(context):
    """Compare the whole select_features stage with a pandas script that computes only the event features."""
    yield COMPARISON_HEADERS
    log_path = prepare_churnsim_log(context)
    project, _ = create_churnsim_project(context, log_path)
    measure_command(project, "python", "src/download.py")
    usage = measure_command(project, "python", "src/select_features.py", repeat_count=2)
    peer_usage = measure_command(project, "python", YARDSTICK_DIRECTORY / "events.py", log_path, repeat_count=2)
    yield build_comparison_row("Features from 7.6 million events", usage, peer_usage)
