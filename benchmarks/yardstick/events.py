"""Features from an event log as a pandas user builds them: for each date and window, filter and group.

usage: python events.py LOG.csv
"""

import sys

import pandas as pd

log = pd.read_csv(sys.argv[1], parse_dates=["event_date"])
snapshots = []
for day in pd.date_range("2020-03-01", periods=9, freq="30D"):
    before = log[log.event_date < day]
    by_kind = before.groupby(["account_id", "event_type"]).event_date
    features = {"ever": by_kind.size(), "idle": (day - by_kind.max()).dt.days}
    for window in (30, 90):
        recent = before[before.event_date >= day - pd.Timedelta(days=window)]
        features[f"last {window}"] = recent.groupby(["account_id", "event_type"]).size()
    snapshots.append(pd.DataFrame(features).unstack())
print(pd.concat(snapshots).shape)
