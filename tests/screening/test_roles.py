"""Class labels, and the role that each column is assigned."""

import re

import numpy as np
import pandas as pd
import pytest
from support import make_dataset, raises_error

ROW_COUNT = 1500
RANDOM = np.random.default_rng(7)
TABLE = make_dataset(ROW_COUNT)
HAS_CHURNED = TABLE.churn == 1


def to_dates(offsets):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(offsets, "D")


@pytest.mark.parametrize(
    ("positive", "negative"),
    [("1.000", "0.000"), ("Yes", "No"), ("True", "False"), ("churned", "active"), ("True.", "False."), ("Y", "N")],
)
def test_the_positive_class_is_inferred_from_the_labels(project, positive, negative):
    assert (project.read(TABLE.assign(churn=np.where(HAS_CHURNED, positive, negative))).churn == HAS_CHURNED).all()


def test_a_multiclass_target_requires_data_positive(project):
    table = TABLE.assign(churn=TABLE.index % 4 + 1)
    with raises_error("ambiguous-positive-label", match=r"\b4\b.*data\.positive"):
        project.read(table)
    assert (project.read(table, {"data.positive": [2, 4]}).churn == TABLE.index % 2).all()


@pytest.mark.parametrize(
    ("name", "flags"), [("Renewed", HAS_CHURNED), ("Aktiv", HAS_CHURNED), ("is_customer", ~HAS_CHURNED)]
)
def test_binary_labels_under_an_ambiguous_name_are_rejected(project, name, flags):
    with raises_error("ambiguous-positive-label", match=f"'{name}'"):
        project.read(TABLE.drop(columns="churn").assign(**{name: flags * 1}), {"data.target": name})


@pytest.mark.parametrize(
    ("name", "template"),
    [("email", "c{}@example.com"), ("org_id", "{}"), ("policy_number", "70{:04}"), ("Firma", "Haus {} KG")],
)
def test_the_customer_id_is_detected_in_monthly_snapshots(project, name, template):
    random = np.random.default_rng(7)
    table = TABLE.assign(month=to_dates(TABLE.index // 100 * 30), **{name: (TABLE.index % 100).map(template.format)})
    project.run(table.assign(city=random.integers(0, 100, ROW_COUNT).astype(str) + np.array("ville")), through="split")
    assert project.roles[name] == "id"
    assert project.roles["city"] == "categorical"
    assert project.read_json("data/split/summary.json")["customers"] == 100


def test_a_single_class_is_rejected(project):
    with raises_error("single-class", match="'No'"):
        project.read(TABLE.assign(churn="No"))


def test_unlabeled_rows_are_dropped_and_counted(project, capsys):
    assert len(project.read(TABLE.assign(churn=TABLE.churn.mask(TABLE.index < 7)))) == ROW_COUNT - 7
    assert re.search(r"\b7 (\w+ )?rows", capsys.readouterr().out)


EXCLUDED_COLUMNS = {
    "Unnamed: 0": (np.arange(ROW_COUNT), "row number"),
    "ref": ([f"{number:x}-K" for number in RANDOM.permutation(ROW_COUNT) + 5000], "identifier"),
    "Surname": (RANDOM.choice([f"Family{number}" for number in range(300)], ROW_COUNT), "names"),
    "Phone": (RANDOM.integers(2_000_000_000, 9_999_999_999, ROW_COUNT), "phone number"),
    "note": ([f"called about the bill on day {number}" for number in RANDOM.integers(0, 3000, ROW_COUNT)], "free text"),
    "country": ("NL", "constant"),
    "unused": (None, "empty"),
    "status": (np.where(HAS_CHURNED, "Closed", "Open"), "leak"),
    "fee": (np.where(HAS_CHURNED, RANDOM.uniform(5, 50, ROW_COUNT).round(2), 0), "leak"),
    "seats_now": (
        np.where(HAS_CHURNED & (RANDOM.random(ROW_COUNT) < 0.7), 0, RANDOM.integers(1, 400, ROW_COUNT)),
        "only for those",
    ),
    "cancel_note": (
        np.where(RANDOM.random(ROW_COUNT) < np.where(HAS_CHURNED, 0.5, 0.01), "Price", None),
        "whether it is blank",
    ),
    "email": ([f"c{number}@example.com" for number in RANDOM.integers(0, 90, ROW_COUNT)], "contact"),
    "reason": (np.where(HAS_CHURNED, RANDOM.choice(["Price", "Moved"], ROW_COUNT), None), "whether it is blank"),
    "last_bill": (
        to_dates(np.where(HAS_CHURNED, RANDOM.integers(0, 330, ROW_COUNT), RANDOM.integers(330, 360, ROW_COUNT))),
        "dates",
    ),
    "churn_score": ((2 * HAS_CHURNED + RANDOM.normal(size=ROW_COUNT)).round(2), "named after the target"),
}
FEATURES = {
    "salary": (RANDOM.uniform(20_000, 200_000, ROW_COUNT).round(2), "numeric"),
    "income": (RANDOM.integers(20_000, 900_000, ROW_COUNT), "numeric"),
    "complaints": ((2 * HAS_CHURNED + RANDOM.normal(size=ROW_COUNT)).round(2), "numeric"),
    "past_churn_calls": (RANDOM.poisson(1 + 0.3 * HAS_CHURNED), "numeric"),
    "salary_at_signup": (RANDOM.integers(20_000, 60_000, ROW_COUNT), "numeric"),
    "minutes_mobile": (RANDOM.permutation(ROW_COUNT) * 7, "numeric"),
    "allowance": (RANDOM.choice(["5", "10", "20", "Unlimited"], ROW_COUNT, p=[0.4, 0.3, 0.25, 0.05]), "categorical"),
    "branch_id": (RANDOM.integers(100, 130, ROW_COUNT), "categorical"),
    "zip_code": (RANDOM.choice([1011, 2022, 3033], ROW_COUNT), "categorical"),
    "signed": (to_dates(RANDOM.integers(0, 900, ROW_COUNT)), "date"),
}


def test_each_column_gets_its_role_and_reason(project, capsys):
    columns = {name: values for name, (values, _) in (EXCLUDED_COLUMNS | FEATURES).items()}
    project.read(TABLE.assign(customer_id=[f"A{row}" for row in range(ROW_COUNT)], **columns))
    report, output = project.read_csv("reports/columns.csv").set_index("column"), capsys.readouterr().out
    assert report.role["customer_id"] == "id"
    assert report.role["churn"] == "target"
    for name, (_, reason) in EXCLUDED_COLUMNS.items():
        assert report.role[name] == "excluded"
        assert reason in report.reason[name]
        assert report.reason[name] in output
    assert report.role[list(FEATURES)].tolist() == [role for _, role in FEATURES.values()]


def test_listing_columns_overrides_the_screen(project):
    table = project.read(TABLE.assign(status=EXCLUDED_COLUMNS["status"][0]), {"features.columns": ["status", "x1"]})
    assert table.columns.tolist() == ["x1", "status", "churn"]


def test_rare_levels_are_pooled_and_never_named(project):
    table = TABLE.assign(city=[f"Town {row}" if row % 3 == 0 else f"City {row % 5}" for row in range(ROW_COUNT)])
    city = project.run(table, through="report").model.features[-1]
    assert sorted(city.labels) == ["(other)", *(f"City {number}" for number in range(5))]
    assert not any(b"Town" in content for content in project.read_files("reports", "models").values())


def test_too_many_terms_are_rejected(project):
    random = np.random.default_rng(7)
    levels = {f"c{number}": np.char.add("L", random.integers(0, 90, 4000).astype(str)) for number in range(26)}
    with raises_error("too-many-terms", match="2,000"):
        project.run(make_dataset(4000).assign(**levels))


def test_include_adds_to_what_auto_keeps(project):
    table = project.read(
        TABLE.assign(status=EXCLUDED_COLUMNS["status"][0], country="NL"), {"features.include": ["status"]}
    )
    assert table.columns.tolist() == ["x0", "x1", "x2", "x3", "status", "churn"]


@pytest.mark.slow
@pytest.mark.parametrize("base_rate", [0.05, 0.3, 0.6, 0.85])
@pytest.mark.parametrize("marker", ["Closed out", None, 0], ids=["level", "missing", "number"])
def test_a_large_group_with_99_percent_churn_is_leakage_at_any_base_rate(project, base_rate, marker):
    random = np.random.default_rng(0)
    has_churned = random.random(6000) < base_rate
    is_marked = random.random(6000) < np.where(has_churned, 0.45, 0.45 * base_rate / (1 - base_rate) / 99)
    values = pd.Series(random.integers(1, 50, 6000) if marker == 0 else random.choice(["a", "b"], 6000))
    project.read(make_dataset(6000).assign(churn=has_churned * 1, feature=values.mask(is_marked, marker)))
    assert project.roles["feature"] == "excluded"


@pytest.mark.parametrize("point_mass", [0, 1.5])
@pytest.mark.parametrize("competitor", [np.nan, 2], ids=["missing", "another value"])
@pytest.mark.parametrize(("churn_rate", "role"), [(0.995, "excluded"), (0.9, "numeric")])
def test_a_nearly_pure_point_mass_is_leakage_even_if_it_is_not_the_mode(
    project, point_mass, competitor, churn_rate, role
):
    random = np.random.default_rng(0)
    group = random.choice(3, 4000, p=[0.2, 0.35, 0.45])
    values = np.choose(group, [point_mass, competitor, random.uniform(0.01, 3, 4000).round(3)])
    has_churned = random.random(4000) < np.choose(group, [churn_rate, 0.7, 0.1])
    project.read(make_dataset(4000).assign(churn=has_churned * 1, years=values))
    assert project.roles["years"] == role


def test_missing_values_do_not_hide_amounts_that_only_churned_customers_have(project):
    random = np.random.default_rng(0)
    amounts = np.where(HAS_CHURNED & (random.random(ROW_COUNT) < 0.6), random.uniform(1, 90, ROW_COUNT).round(2), 0)
    project.read(TABLE.assign(credit=np.where(random.random(ROW_COUNT) < 0.4, np.nan, amounts)))
    assert project.roles["credit"] == "excluded"


@pytest.mark.slow
def test_partial_target_leakage_is_excluded(project):
    random = np.random.default_rng(7)
    inactive = random.random(ROW_COUNT) < np.where(HAS_CHURNED, 0.9, 0.03)
    leaks = {
        "end_date": pd.Series(to_dates(random.integers(0, 300, ROW_COUNT))).where(
            HAS_CHURNED & (random.random(ROW_COUNT) < 0.04)
        ),
        "status": np.where(inactive, "Inactive", "Active"),
        "is_active": 1 - inactive,
        "lifecycle": np.where(random.random(ROW_COUNT) < np.where(HAS_CHURNED, 0.92, 0.02), "Dormant", "Live"),
        "days_overdue": np.where(HAS_CHURNED & (random.random(ROW_COUNT) < 0.6), 91, 0)
        + random.integers(0, 90, ROW_COUNT),
        "why": np.where(
            HAS_CHURNED & (random.random(ROW_COUNT) < 0.55),
            random.integers(0, 60, ROW_COUNT).astype(str) + np.array("z"),
            "none",
        ),
        "Stand": np.where(inactive, "inaktiv", "aktiv"),
    }
    project.run(
        TABLE.assign(**leaks, dormant=random.random(ROW_COUNT) < np.where(HAS_CHURNED, 0.6, 0.1)), through="report"
    )
    assert {name for name, role in project.roles.items() if role == "excluded"} == set(leaks)
    assert "features.include" in (project / "reports/report.md").read_text()


@pytest.mark.parametrize("cell", [7, "VIP", "2024-01-01"])
def test_a_column_with_a_single_value_is_excluded(project, cell):
    assert "sparse" not in project.read(TABLE.assign(sparse=pd.Series({3: cell})))


@pytest.mark.parametrize("flag", ["Y", "1", "x", "Churned"])
def test_missing_labels_are_negative_if_only_positives_are_labeled(project, flag):
    assert project.read(TABLE.assign(churn=np.where(HAS_CHURNED, flag, ""))).churn.tolist() == TABLE.churn.tolist()
    with raises_error("single-class", match="'N'"):
        project.read(TABLE.assign(churn=np.where(HAS_CHURNED, "", "N")))
