"""Measure how often batch validation rejects valid and corrupted event logs of synthetic seasonal businesses.

usage: python benchmarks/validation.py [BUSINESS_COUNT]
"""

import io
import sys
import tempfile
import warnings
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from simulator import REGION_ACTIVITY, SeasonalBusiness
from support import Project

from churnlab.core.exceptions import ChurnlabError


def inject_faults(log, date, rng):
    """Yield (name, log) for the unchanged `log`, and for each fault injected into it as of `date`."""
    is_recent, is_login = log["date"] > date - pd.Timedelta(days=30), log["event"] == "login"
    yield "healthy", log
    yield "login absent", log[~is_login]
    yield "cut at 90% of its rows", log.sort_values("customer_id").head(int(0.9 * len(log)))
    for fraction in (0.9, 0.5):
        yield f"{fraction:.0%} of a month lost", log[~(is_recent & is_login & (rng.random(len(log)) < fraction))]
    yield "the last five days lost", log[log["date"] < date - pd.Timedelta(days=5)]
    yield "a month twice", pd.concat([log, log[is_recent]])


def main(business_count):
    rejections = defaultdict(list)
    for seed in range(business_count):
        rng = np.random.default_rng(seed)
        customer_count, amplitude = int(rng.choice([1000, 3000, 8000])), rng.uniform(0.1, 0.4)
        business = SeasonalBusiness.simulate(customer_count, 1400, seed, amplitude, rng.uniform(0, 1))
        training_date = pd.Timestamp("2022-06-01") + pd.Timedelta(days=int(rng.integers(500)))
        with tempfile.TemporaryDirectory() as directory, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            model = Project.create_bare(Path(directory)).train_with_log(*business.export(training_date)).model
        for month, region in enumerate([None, *REGION_ACTIVITY] * 2, 1):
            date = training_date + pd.DateOffset(months=month)
            table, log = business.export(date, region)
            for fault, events in inject_faults(log, date, rng):
                try:
                    model.predict_proba(table, date, events)
                    rejections[fault, bool(region)].append(False)
                except ChurnlabError:
                    rejections[fault, bool(region)].append(True)
    for (fault, is_region), outcomes in sorted(rejections.items()):
        print(f"{fault}, {'one region' if is_region else 'everyone'}: {sum(outcomes)} of {len(outcomes)} refused")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
