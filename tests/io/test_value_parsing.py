"""Parsing of magnitude suffixes, units, signs and two-digit years."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from support import make_dataset, raises_error

from churnlab.io.date_parsing import infer_first_year

TABLE = make_dataset(300)
AMOUNTS = pd.Series(np.random.default_rng(3).integers(11, 4900, 300) * 1000)


def format_every_third(values, formatter):
    return values.astype(str).mask(values.index % 3 == 0, values.map(formatter))


@pytest.mark.slow
@pytest.mark.parametrize(
    "formatter",
    [
        lambda value: f"{value / 1e3:g} K",
        lambda value: f"{value / 1e3:g}k",
        lambda value: f"${value / 1e3:.1f}K",
        lambda value: f"{value / 1e6:g}M",
        lambda value: f"{value / 1e6:g}m",
        lambda value: f"{value / 1e6:g} million",
        lambda value: f"{value / 1e9:.6f}bn",
    ],
)
def test_a_magnitude_suffix_scales_the_value(project, formatter):
    assert project.read(TABLE.assign(spend=format_every_third(AMOUNTS, formatter))).spend.tolist() == pytest.approx(
        AMOUNTS.tolist()
    )


def test_low_cardinality_durations_are_categorical(project):
    for levels in (["1M", "6M", "12M"], ["6M", "1Y", "2Y"], ["1 month", "1 year", "2 years"]):
        assert set(project.read(TABLE.assign(term=levels * 100)).term) == set(levels)


def test_an_apostrophe_before_a_minus_sign_is_ignored(project):
    formatted = TABLE.x0.map(lambda value: f"'{value:.2f}" if value < 0 else f"{value:.2f}")
    assert project.read(TABLE.assign(x0=formatted)).x0.tolist() == formatted.str.lstrip("'").astype(float).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("representation", ["pandas", "python", "s", "ms", "ns"])
def test_a_duration_is_converted_to_days(project, representation):
    random = np.random.default_rng(3)
    durations = pd.Series(pd.to_timedelta(random.integers(-100_000, 50_000_000, 300), "s"))
    if representation in ("pandas", "python"):
        table = TABLE.assign(
            idle=durations if representation == "pandas" else [str(duration.to_pytimedelta()) for duration in durations]
        )
    else:
        TABLE.assign(idle=durations.dt.as_unit(representation)).to_parquet(table := project / "durations.parquet")
    assert project.read(table).idle.tolist() == pytest.approx((durations / pd.Timedelta(days=1)).tolist())


def test_excel_serials_are_dates_only_in_a_column_with_a_date_name(project):
    random = np.random.default_rng(3)
    serials = random.integers(45_000, 45_600, 300)
    table = project.read(TABLE.assign(last_login=serials, last_salary=serials[::-1]))
    assert table.last_login.tolist() == (serials - 25_569).tolist()
    assert table.last_salary.min() >= 45_000


def test_mixed_units_are_converted_or_rejected(project):
    random = np.random.default_rng(3)
    months = pd.Series(random.integers(1, 40, 300) * 3)
    mixed = (months.astype(str) + " months").mask(months.index % 3 == 0, (months / 12).astype(str) + " yrs")
    assert project.read(TABLE.assign(tenure=mixed)).tenure.tolist() == pytest.approx(months.tolist())
    with raises_error("ambiguous-format", match=r"'fee'.*features\.exclude"):
        project.read(TABLE.assign(fee=np.where(months.index % 3, "$", "€") + months.astype(str)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "first_year", "last_year"),
    [("birth_date", 1922, 1992), ("DOB", 1938, 2008), ("born", 1930, 1948), ("dn", 1935, 2001), ("renews", 2019, 2035)],
)
def test_the_century_of_two_digit_years_is_inferred(project, name, first_year, last_year):
    random = np.random.default_rng(3)
    dates = pd.Series(
        pd.Timestamp(first_year, 1, 1) + pd.to_timedelta(random.integers(0, 365 * (last_year - first_year), 300), "D")
    )
    table = TABLE.assign(**{name: dates.dt.strftime("%d/%m/%y")})
    assert project.read(table)[name].tolist() == (dates - pd.Timestamp(0)).dt.days.tolist()
    model = project.run_stages("split", "train").model
    assert (
        model.predict_proba(table[:3], "2025-01-01")
        == model.predict_proba(table.assign(**{name: dates})[:3], "2025-01-01")
    ).all()


@pytest.mark.parametrize("last_year", range(2004, 2016))
def test_the_century_window_contains_all_birth_years(last_year):
    years = range(last_year - 80, last_year + 1)
    first_year = infer_first_year("born", Counter(year % 100 for year in years))
    assert first_year <= years[0]
    assert last_year < first_year + 100


@pytest.mark.parametrize("representation", ["-${}", "$-{}", "(${})", "$({})", "${}-"])
def test_a_negative_amount_is_parsed_in_every_sign_notation(project, representation):
    is_refund = AMOUNTS.index % 3 == 0
    formatted = AMOUNTS.map("${}".format).mask(is_refund, AMOUNTS.map(representation.format))
    assert project.read(TABLE.assign(balance=formatted)).balance.tolist() == AMOUNTS.mask(is_refund, -AMOUNTS).tolist()
