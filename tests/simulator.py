"""A synthetic subscription business with growth, seasons and regions, for tests of batch validation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

ORIGIN = pd.Timestamp("2021-01-01")
REGION_ACTIVITY = {"North": 1.15, "South": 1.0, "East": 0.85, "West": 1.0}  # factors on the rate of events
DAILY_RATES = {"login": 0.15, "ticket": 0.008}


@dataclass
class SeasonalBusiness:
    customers: pd.DataFrame
    events: pd.DataFrame

    @staticmethod
    def simulate(customer_count, day_count, seed=0, season_amplitude=0.25, annual_growth=0.4):
        """Sign-ups grow and, like events, follow the season. Logins fade before churn. Bills go out on the 1st."""
        random = np.random.default_rng(seed)
        days = np.arange(day_count)
        season = 1 + season_amplitude * np.sin(2 * np.pi * (days / 365.25 + random.random()))
        weights = season * (1 + annual_growth) ** (days / 365.25)
        starts = np.sort(random.choice(days, customer_count, p=weights / weights.sum()))
        engagement, region = (
            random.gamma(3, 1 / 3, customer_count),
            random.choice(list(REGION_ACTIVITY), customer_count),
        )
        ends = starts + 1 + random.exponential(300 + 600 * engagement).astype(int)
        ids = np.array([f"SYN-{index:06}" for index in range(customer_count)])
        durations = np.minimum(ends, day_count) - starts

        logs = []
        for event_type, rate in DAILY_RATES.items():
            rates = rate * engagement * pd.Series(region).map(REGION_ACTIVITY).to_numpy()
            customers = np.repeat(np.arange(customer_count), random.poisson(rates * durations * season.max()))
            day = starts[customers] + random.integers(durations[customers])
            fading = np.minimum((ends[customers] - day) / 60, 1) if event_type == "login" else 1
            is_kept = random.random(len(customers)) < fading * season[day] / season.max()
            logs.append(
                pd.DataFrame({"customer_id": ids[customers][is_kept], "date": day[is_kept], "event": event_type})
            )
        for day in days[to_dates(days).day == 1]:
            billed_ids = ids[(starts <= day) & (day < ends)]
            logs.append(pd.DataFrame({"customer_id": billed_ids, "date": day, "event": "bill"}))
        events = pd.concat(logs, ignore_index=True)
        customers = {
            "customer_id": ids,
            "region": region,
            "signup_date": to_dates(starts),
            "cancel_date": to_dates(ends),
        }
        return SeasonalBusiness(pd.DataFrame(customers), events.assign(date=to_dates(events["date"])))

    def export(self, date, region=None):
        """Return the table and the log as they were on `date`, for everyone or for one region."""
        table = self.customers[self.customers["signup_date"] <= date]
        table = table.assign(cancel_date=table["cancel_date"].where(table["cancel_date"] <= date))
        log = self.events[self.events["date"] <= date]
        if region:
            table = table[table["region"] == region]
            log = log[log["customer_id"].isin(table["customer_id"])]
        return table, log


def to_dates(days):
    return ORIGIN + pd.to_timedelta(days, "D")
