"""Simulate a subscription business with known future outcomes, and export its records and events as of any date.

Day numbers in this module count from START_DATE.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from churnlab.core.filesystem import write_atomically

START_DATE = np.datetime64("2022-01-01")  # the first day of the simulation
EXPORT_DATE = np.datetime64("2024-12-31")  # the default as-of date of an export
END_DATE = np.datetime64("2025-12-31")  # the last day of the simulation
CHUNK_CUSTOMER_COUNT = 50_000  # bounds memory, at about 60 events per customer

PLAN_SHARES = {"Basic": 0.5, "Plus": 0.3, "Pro": 0.2}
LIST_PRICES = {"Basic": 12, "Plus": 25, "Pro": 49}
REGIONS = ["North", "South", "East", "West"]

# Proportional hazards: the daily churn hazard is BASE_HAZARD × exp(sum of the effects). Region and price have none.
BASE_HAZARD = 0.001
PLAN_EFFECTS = {"Basic": 0.4, "Plus": -0.2, "Pro": -0.9}
AGE_EFFECT = -0.025  # per year of age at sign-up above REFERENCE_AGE
ENGAGEMENT_EFFECT = -0.4  # per standard deviation of engagement, a latent variable that also sets the login rate
ONBOARDING_EFFECT = 0.5  # during the first ONBOARDING_DAYS
REFERENCE_AGE = 45
ONBOARDING_DAYS = 90

DAILY_LOGIN_RATE = 0.12  # at average engagement
LOG_LOGIN_RATE_STD = 0.5  # the standard deviation of log(login rate) across customers
DAILY_TICKET_RATE = 0.006
LOGIN_DECAY_DAYS = 120  # the login rate falls linearly to zero over this many days before churn
DAYS_PER_MONTH, DAYS_PER_YEAR = 30, 365.25


@dataclass(frozen=True)
class SyntheticBusiness:
    """All customers and events from START_DATE to END_DATE."""

    customers: pd.DataFrame  # includes future sign-ups and future cancel dates
    events: pd.DataFrame  # sorted by date; the column `customer` is a row index of `customers`

    @staticmethod
    def simulate(customer_count: int, seed: int = 0, first_id: int = 1) -> SyntheticBusiness:
        """Return a business with `customer_count` sign-ups by EXPORT_DATE, and more at the same rate afterwards.

        Ids are numbered from `first_id`, which also seeds the generator.
        """
        rng = np.random.default_rng([seed, first_id])
        export_day, last_day = (int((date - START_DATE).astype(int)) for date in (EXPORT_DATE, END_DATE))
        future_count = customer_count * (last_day - export_day) // export_day
        past_signup_days = rng.integers(0, export_day + 1, customer_count)
        future_signup_days = rng.integers(export_day + 1, last_day + 1, future_count)
        signup_days = np.sort(np.append(past_signup_days, future_signup_days))
        total_count = len(signup_days)
        plan = pd.Series(rng.choice(list(PLAN_SHARES), total_count, p=list(PLAN_SHARES.values())))
        age, engagement = rng.uniform(18, 72, total_count), rng.normal(size=total_count)
        log_hazard_ratio = (
            plan.map(PLAN_EFFECTS).to_numpy() + AGE_EFFECT * (age - REFERENCE_AGE) + ENGAGEMENT_EFFECT * engagement
        )
        churn_days = signup_days + _sample_lifetimes(BASE_HAZARD * np.exp(log_hazard_ratio), rng)
        customers = pd.DataFrame(
            {
                "customer_id": [f"SYN-{number:06}" for number in range(first_id, first_id + total_count)],
                "signup_date": _to_dates(signup_days),
                "cancel_date": _to_dates(np.minimum(churn_days, last_day + 1)),
                "plan": plan,
                "region": rng.choice(REGIONS, total_count),
                "monthly_price": (plan.map(LIST_PRICES) * rng.choice([1, 1, 0.9, 0.8], total_count)).round(2),
                "date_of_birth": _to_dates(signup_days - (age * DAYS_PER_YEAR).astype(int)),
            }
        )
        return SyntheticBusiness(customers, _sample_events(signup_days, churn_days, last_day, engagement, rng))

    def export(self, as_of: np.datetime64 = EXPORT_DATE) -> pd.DataFrame:
        """Return the customers who signed up on or before `as_of`, with their values at the end of that day."""
        table = self.customers[self.customers["signup_date"] <= as_of]
        has_churned = table["cancel_date"] <= as_of
        months = (table["cancel_date"].where(has_churned, as_of) - table["signup_date"]).dt.days // DAYS_PER_MONTH
        events = self.events[self.events["date"] <= as_of]
        logins, tickets = events[events["event"] == "login"], events[events["event"] == "ticket"]
        recent_logins = logins[logins["date"] > as_of - np.timedelta64(DAYS_PER_MONTH, "D")]
        return table.assign(
            cancel_date=table["cancel_date"].where(has_churned),
            tenure_months=months,
            total_paid=((months + 1) * table["monthly_price"]).round(2),
            support_tickets=np.bincount(tickets["customer"], minlength=len(table)),
            logins_last_month=np.bincount(recent_logins["customer"], minlength=len(table)),
            last_login=logins.groupby("customer")["date"].max().reindex(table.index),
            status=np.where(has_churned, "Cancelled", "Active"),
        )

    def export_events(self, as_of: np.datetime64 = EXPORT_DATE) -> pd.DataFrame:
        """Return the events on or before `as_of`, with the columns customer_id, date and event."""
        events = self.events[self.events["date"] <= as_of]
        ids = pd.Categorical.from_codes(events["customer"], self.customers["customer_id"])
        return pd.DataFrame({"customer_id": ids, "date": events["date"], "event": events["event"]})

    def get_churn_labels(self, horizon: int, as_of: np.datetime64 = EXPORT_DATE) -> pd.Series:
        """Return whether each customer who is active on `as_of` churns within `horizon` days, indexed by id."""
        horizon_end = as_of + np.timedelta64(horizon, "D")
        if horizon_end > END_DATE:
            raise ValueError(f"as_of + horizon is {horizon_end}. Expected at most {END_DATE}, the last simulated day.")
        table = self.customers.set_index("customer_id")
        active = table[(table["signup_date"] <= as_of) & (table["cancel_date"] > as_of)]
        return (active["cancel_date"] <= horizon_end).rename("leaves")


def _to_dates(days: np.ndarray) -> np.ndarray:
    return START_DATE + days.astype("timedelta64[D]")


def _sample_lifetimes(hazard: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return lifetimes in whole days by inverse transform sampling. Both arrays have shape (customer_count,).

    A customer churns when the cumulative hazard reaches an Exp(1) draw. The daily hazard is `hazard` ×
    exp(ONBOARDING_EFFECT) for the first ONBOARDING_DAYS, and `hazard` afterwards.
    """
    baseline_lifetime = rng.exponential(1 / hazard)
    onboarding_days = np.minimum(baseline_lifetime / np.exp(ONBOARDING_EFFECT), ONBOARDING_DAYS)
    return np.ceil(baseline_lifetime - onboarding_days * np.expm1(ONBOARDING_EFFECT)).astype(int)


def _sample_events(
    signup_days: np.ndarray, churn_days: np.ndarray, last_day: int, engagement: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Return logins and tickets, sorted by date. The arrays have shape (customer_count,).

    Each customer's events are a homogeneous Poisson process. Logins are then thinned: one is kept with probability
    min(1, days until churn / LOGIN_DECAY_DAYS).
    """
    active_days = np.minimum(churn_days, last_day + 1) - signup_days
    daily_rate = DAILY_LOGIN_RATE * np.exp(LOG_LOGIN_RATE_STD * engagement) + DAILY_TICKET_RATE
    customer_indices = np.repeat(np.arange(len(signup_days)), rng.poisson(daily_rate * active_days))
    days = signup_days[customer_indices] + rng.integers(active_days[customer_indices])
    is_ticket = rng.random(len(days)) < DAILY_TICKET_RATE / daily_rate[customer_indices]
    is_kept = is_ticket | (rng.random(len(days)) < (churn_days[customer_indices] - days) / LOGIN_DECAY_DAYS)
    indices = np.flatnonzero(is_kept)
    indices = indices[np.argsort(days[indices].astype(np.int16), kind="stable")]  # NumPy radix-sorts 16-bit integers.
    event_types = pd.Categorical.from_codes(is_ticket[indices].astype(int), ["login", "ticket"])
    return pd.DataFrame({"customer": customer_indices[indices], "date": _to_dates(days[indices]), "event": event_types})


def write_records(path: Path, customer_count: int, seed: int = 0, log_path: Path | None = None) -> None:
    """Write the customers as of EXPORT_DATE to the CSV file `path`, and their events to `log_path` if it is given."""
    with ExitStack() as stack:

        def open_atomically(output_path: Path) -> TextIO:
            temporary_path = stack.enter_context(write_atomically(output_path))
            return stack.enter_context(temporary_path.open("w", newline=""))

        export_file = open_atomically(path)
        log_file = open_atomically(log_path) if log_path else None
        for start in range(0, customer_count, CHUNK_CUSTOMER_COUNT):
            business = SyntheticBusiness.simulate(
                min(CHUNK_CUSTOMER_COUNT, customer_count - start), seed, first_id=start + 1
            )
            business.export().to_csv(export_file, index=False, header=not start, lineterminator="\n")
            if log_file:
                business.export_events().to_csv(log_file, index=False, header=not start, lineterminator="\n")
