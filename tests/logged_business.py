"""A small synthetic business with dated records and an event log."""

import numpy as np
import pandas as pd

from churnlab.datasets.snapshots import SNAPSHOT_DATE
from churnlab.preprocessing.preprocessor import load_dataset

ORIGIN, DAYS = pd.Timestamp("2023-01-01"), 500
SETTINGS = {"data.target": "cancelled", "history.horizon": 30, "history.events": ["data/events/app.csv"]}


def to_dates(days):
    return ORIGIN + pd.to_timedelta(days, "D")


def simulate_business(customer_count=900):
    """Return the table and the log. Customers with lower engagement churn sooner."""
    random = np.random.default_rng(0)
    start, engagement = random.integers(0, DAYS, customer_count), random.gamma(2, 0.5, customer_count)
    end = start + 1 + random.exponential(250 * engagement).astype(int)
    table = pd.DataFrame({"customer_id": [f"{row:05}" for row in range(customer_count)], "joined": to_dates(start)})
    table["cancelled"] = to_dates(np.where(end < DAYS, end, np.nan))
    durations = np.minimum(end, DAYS) - start
    customers = np.repeat(np.arange(customer_count), random.poisson(durations * engagement / 5))
    log = pd.DataFrame(
        {
            "user": customers,
            "at": to_dates(start[customers] + (random.random(len(customers)) * durations[customers]).astype(int)),
        }
    )
    event_type = random.choice(["login", "order"], len(customers), p=[0.8, 0.2])
    return table, log.assign(
        action=event_type, price=np.where(event_type == "order", random.integers(5, 50, len(customers)), 0)
    )


TABLE, LOG = simulate_business()


def run_pipeline(project, log=LOG, through="select_features", table=TABLE):
    """Run the stages up to `through` on `table` and `log`."""
    table.to_csv(project / "customers.csv", index=False)
    (project / "data/events").mkdir(parents=True, exist_ok=True)
    log.to_csv(project / "data/events/app.csv", index=False)
    stages = ["download", "select_features", "split", "train", "evaluate"]
    return project.set({"data.file": "customers.csv", **SETTINGS}).run_stages(*stages[: stages.index(through) + 1])


def load_snapshots(project):
    """Return the training set's features, with the columns `day` and `churned`."""
    dataset, schema = load_dataset(project / "data/table")
    batch = dataset.gather([SNAPSHOT_DATE, *(column.name for column in schema.features)])
    frame = pd.DataFrame({name: batch.get_numeric(name) for name in batch.columns}).assign(churned=batch.label)
    return frame.assign(day=pd.to_datetime(frame[SNAPSHOT_DATE], unit="D"))
