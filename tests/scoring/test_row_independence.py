"""A row's score depends only on that row."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, SAMPLE, Project, add_labels, make_dataset, raises_error, score_table

# These tables deliberately have drift, unseen levels and missing values.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def make_ambiguous_table(row_count):
    """Return a table in which no column's format can be inferred from a few rows."""
    random = np.random.default_rng(row_count)
    spend, months = random.integers(800, 9000, row_count), random.integers(0, 70, row_count)
    joined = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 900, row_count), "D"))
    table = pd.DataFrame(
        {
            "spend": [f"{value:,}".replace(",", ".") for value in spend],
            "tenure": [f"{value} months" if value % 12 else f"{value // 12} years" for value in months],
            "renews": joined.dt.strftime("%m/%d/%y"),
            "discount": [f"{value}%" for value in random.integers(0, 40, row_count)],
            "calls": np.where(random.random(row_count) < 0.05, -9999, random.poisson(1, row_count)),
            "autopay": random.choice(["1", "0", "yes"], row_count, p=[0.5, 0.49, 0.01]),
            "internet": random.choice(["Fibre", "DSL", "None"], row_count),
            "plan": random.choice(["Basic", "None", ""], row_count),
        }
    )
    log_odds = spend / 3000 - months / 30 + joined.dt.month / 6 + (table.internet == "None") + (table.plan == "") - 3
    return add_labels(table, log_odds, random)


CURRENT = make_ambiguous_table(60).assign(
    internet=np.random.default_rng(2).choice(["DSL", "None", None, "Satellite"], 60)
)
PADDING = make_ambiguous_table(200).assign(internet="None", calls=50)


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    project = Project.create_bare(tmp_path_factory.mktemp("trained")).run(
        make_ambiguous_table(3000), {"data.decimal": "comma"}
    )
    return project.set({"data.decimal": "auto"})  # the decimal separator must come from the model


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.integers(0, 59), min_size=1, max_size=30), st.sampled_from([0, 0, 1, 200]))
def test_shuffling_subsetting_and_padding_change_no_score(trained_project, indices, padding_count):
    expected = trained_project.model.predict_proba(CURRENT)[indices, 1].tolist()
    table = pd.concat([PADDING[:padding_count], CURRENT.iloc[indices]])
    assert trained_project.model.predict_proba(table)[padding_count:, 1].tolist() == expected
    assert score_table(trained_project, table).probability[padding_count:].tolist() == expected


def test_numbers_are_read_as_in_training_unless_the_file_proves_otherwise(trained_project):
    row = CURRENT[:1].assign(spend="3.250")
    expected = trained_project.model.predict_proba(row.assign(spend=3250))[0, 1]
    assert score_table(trained_project, row).probability[0] == expected
    assert score_table(trained_project, row.assign(spend="3,250", calls=f"{row.calls[0]}.0")).probability[0] == expected
    assert score_table(trained_project, row.assign(spend="3,250")).probability[0] != expected
    assert score_table(trained_project, pd.concat([row, row.assign(spend="12.5")])).probability[0] == expected


def test_different_unit_is_converted_or_rejected(trained_project, project):
    random = np.random.default_rng(2)
    row = CURRENT[:1]
    in_months = trained_project.model.predict_proba(row.assign(tenure="33.6 months"))
    assert trained_project.model.predict_proba(row.assign(tenure="2.8 years")) == pytest.approx(in_months)
    assert trained_project.model.predict_proba(row.assign(tenure="2.8y")) == pytest.approx(in_months)
    with raises_error("unit-mismatch", match="'tenure'.*'gb'.*'month'"):
        trained_project.model.predict_proba(row.assign(tenure="2.8 GB"))

    table = make_dataset(500).assign(tenure_months=random.integers(0, 70, 500), stay=random.integers(0, 70, 500))
    model = project.run(table, {"train.C": 1}, through="train").model
    in_years = table.assign(tenure_months=(table.tenure_months / 12).map("{:.9f} years".format))
    assert model.predict_proba(in_years) == pytest.approx(model.predict_proba(table))
    with raises_error("unit-mismatch", match="'stay'.*'year'"):
        model.predict_proba(table.assign(stay="2.8 years"))


@pytest.mark.slow
def test_sorted_or_small_values_are_not_interpreted_as_percentages(project):
    random = np.random.default_rng(2)
    table = make_dataset(9000).assign(tenure=random.integers(0, 72, 9000), gb=random.uniform(0, 60, 9000).round(2))
    model = project.run(table, through="train").model
    expected = model.predict_proba(table)
    for subset in (table.sort_values("tenure"), table.query("tenure <= 1"), table.query("gb < 1")):
        assert (model.predict_proba(subset) == expected[subset.index]).all()


def test_warns_when_pandas_may_have_parsed_a_level_as_missing(trained_project):
    with pytest.warns(UserWarning, match="'plan'.*'None'.*keep_default_na=False"):
        trained_project.model.predict_proba(CURRENT.assign(plan=None))


def test_format_1_model_uses_decimal_separator_of_its_project(project):
    (project / "models").mkdir()
    shutil.copy(ROOT / "tests/released/model-1.json", project / "models/model.json")
    row = project.read_csv(SAMPLE)[:1].assign(data_gb=9, satisfaction=3)
    expected = score_table(project, row.assign(monthly_charge=75)).probability[0]
    project.set({"data.decimal": "comma"})
    assert score_table(project, row.assign(monthly_charge="75,000")).probability[0] == expected


@pytest.mark.parametrize(
    "content", ["[]", "{}", '{"threshold": NaN}', '{"threshold": 7}', '{"threshold": 0.5, "save_rate": -1}', '{"thre']
)
def test_corrupt_decision_file_is_rejected(trained_project, tmp_path, content):
    project = trained_project.copy(tmp_path / "copy")
    assert 0 < json.loads((project / "models/decision.json").read_text())["threshold"] < 0.5
    (project / "models/decision.json").write_text(content)
    with raises_error("damaged-file", match=r"decision\.json"):
        score_table(project, CURRENT)
