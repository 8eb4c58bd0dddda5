"""Temporal leakage in a simulated export is detected from the values, since the column names give no evidence."""

import numpy as np
import pytest

from churnlab.synthetic_records import END_DATE, EXPORT_DATE, START_DATE, SyntheticBusiness

BUSINESS = SyntheticBusiness.simulate(15_000)
EXPORT = BUSINESS.export()
ROW_COUNT = len(EXPORT)
HAS_CHURNED = EXPORT["cancel_date"].notna()
LAST_SEEN = EXPORT["cancel_date"].fillna(EXPORT_DATE)
TENURES = (LAST_SEEN - EXPORT["signup_date"]).dt.days
START_DAYS = (EXPORT["signup_date"] - START_DATE).dt.days


def make_leaking_columns(random):
    events = BUSINESS.export_events().merge(EXPORT[["customer_id"]].assign(last_seen=LAST_SEEN))
    final_weeks = events.loc[(events["last_seen"] - events["date"]).dt.days < 60, "customer_id"].value_counts()
    return {
        "anfragen": EXPORT["support_tickets"],
        "umsatz": EXPORT["total_paid"],
        "nutzung": EXPORT["logins_last_month"],
        "frozen": EXPORT["customer_id"].map(final_weeks).fillna(0),
        "idle": (EXPORT_DATE - LAST_SEEN).dt.days + random.poisson(40, ROW_COUNT),
        "upgraded": np.where(random.exponential(900, ROW_COUNT) < TENURES, "yes", "no"),
        "tier": np.array(["Bronze", "Silver", "Gold"])[
            np.digitize(TENURES * random.lognormal(0, 0.8, ROW_COUNT), [300, 800])
        ],
        "points": random.normal(500 + TENURES / 5, 100).round(),
        "team": 1 + random.poisson(3 + TENURES / 200),
        "health": random.normal(70 - 20 * HAS_CHURNED, 15).round(),
        "autopay": np.where(HAS_CHURNED | (random.random(ROW_COUNT) < 0.35), "off", "on"),
        "newsletter": np.where(random.random(ROW_COUNT) < np.where(HAS_CHURNED, 0.85, 0.3), "off", "on"),
        "card": np.where(
            HAS_CHURNED | (random.random(ROW_COUNT) < 0.1), "", random.choice(["Debit", "Credit"], ROW_COUNT)
        ),
    }


def make_fixed_columns(random):
    is_basic = EXPORT["plan"] == "Basic"
    lifetime = (BUSINESS.customers["cancel_date"][:ROW_COUNT] - EXPORT["signup_date"]).dt.days
    first_year = np.minimum(lifetime, (END_DATE - EXPORT_DATE).astype(int))
    return {
        "plan": EXPORT["plan"],
        "region": EXPORT["region"],
        "total_seats": 1 + random.poisson(np.where(is_basic, 2, 8)),
        "list_price": np.select([START_DAYS < 300, START_DAYS < 700], [10, 12], 15),
        "raised_price": EXPORT["monthly_price"] * np.where(START_DAYS > 1000, 1.2, 1),
        "falling_price": random.normal(100 - START_DAYS / 12, 5).round(),
        "old_discount": np.where((START_DAYS < 600) & (random.random(ROW_COUNT) < 0.6), 20, 0),
        "channel": np.where(random.random(ROW_COUNT) < START_DAYS / 1200, "App", "Web"),
        "campaign": "campaign " + (START_DAYS // 90).astype(str),
        "new_question": np.where(START_DAYS > 500, random.integers(1, 11, ROW_COUNT), np.nan),
        "contract": np.where(random.random(ROW_COUNT) < np.where(first_year < 360, 0.95, 0.4), "Monthly", "Annual"),
        "credit": random.normal(600 + 40 * np.log(first_year), 60).round(),
    }


def select_features(project, columns, row_mask=slice(None)):
    table = EXPORT[["customer_id", "signup_date", "cancel_date"]].assign(**columns)[row_mask]
    project.run(table, {"data.target": "cancel_date"}, through="select_features")
    return {name for name in columns if project.roles[name] != "excluded"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_only_columns_that_were_fixed_at_signup_are_selected(project, seed):
    random = np.random.default_rng(seed)
    fixed = make_fixed_columns(random)
    assert select_features(project, fixed | make_leaking_columns(random)) == set(fixed)


@pytest.mark.slow
@pytest.mark.parametrize(
    "row_mask", [np.arange(ROW_COUNT) % 10 == 0, (np.arange(ROW_COUNT) % 5 == 0) & (LAST_SEEN >= "2024-01-01")]
)
def test_frozen_and_partly_reset_columns_are_detected_in_a_small_export(project, row_mask):
    random = np.random.default_rng(0)
    fixed, leaking = make_fixed_columns(random), make_leaking_columns(random)
    fixed = {name: fixed[name] for name in ("plan", "region", "total_seats", "list_price", "contract", "credit")}
    assert select_features(
        project, fixed | {name: leaking[name] for name in ("frozen", "health", "newsletter")}, row_mask
    ) == set(fixed)


@pytest.mark.slow
def test_slow_growth_is_detected_in_a_small_left_truncated_export(project):
    random = np.random.default_rng(0)
    fixed, leaking = make_fixed_columns(random), make_leaking_columns(random)
    growing = {name: leaking[name] for name in ("upgraded", "tier", "points", "team")}
    assert select_features(
        project, fixed | growing, (np.arange(ROW_COUNT) % 5 == 0) & (LAST_SEEN >= "2024-01-01")
    ) == set(fixed)


@pytest.mark.slow
def test_survivorship_bias_in_a_left_truncated_export_is_not_leakage(project):
    random = np.random.default_rng(0)
    fixed, leaking = make_fixed_columns(random), make_leaking_columns(random)
    obvious = {name: leaking[name] for name in ("anfragen", "umsatz", "nutzung", "idle", "autopay", "card")}
    assert select_features(project, fixed | obvious, ~(EXPORT["cancel_date"] < "2024-01-01")) == set(fixed)


def test_a_contract_term_without_churn_is_not_a_reset(project):
    has_long_term = np.random.default_rng(0).random(ROW_COUNT) < 0.3
    columns = {
        "cancel_date": EXPORT["cancel_date"].mask(has_long_term),
        "term": np.where(has_long_term, "5 years", "Monthly"),
    }
    assert "term" in select_features(project, columns)
