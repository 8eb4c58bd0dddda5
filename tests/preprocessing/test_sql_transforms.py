"""data.where and features.derived, compared with the same transforms in pandas."""

import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from support import LINEAR_SETTINGS, ROOT, SAMPLE, STAGES, Project, raises_error, score_table

import churnlab
from churnlab.core.config import DataParams, FeatureParams
from churnlab.data.column_format import ColumnFormat
from churnlab.data.schema import SqlTransform
from churnlab.datasets.sql_fitting import fit_sql_transform
from churnlab.io import table_source
from churnlab.io.formats import open_table
from churnlab.preprocessing.sql_transform import SqlTransformer, parse_expressions
from churnlab.synthetic_records import SyntheticBusiness

TABLE = pd.read_csv(SAMPLE, keep_default_na=False, na_values=[""])
SQL_SETTINGS = {
    "data.where": "region = 'North' or region = 'South'",
    "features.derived": {"per_call": "Monthly_Charge / support_calls", "is_new": "tenure_months < 6"},
}
IS_INSIDE = TABLE.region.isin(["North", "South"])
PANDAS_RESULT = TABLE.assign(
    per_call=TABLE.monthly_charge / TABLE.support_calls.replace(0, np.nan), is_new=TABLE.tenure_months < 6
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return Project.create_bare(tmp_path_factory.mktemp("trained")).run(SAMPLE, SQL_SETTINGS)


@pytest.fixture
def trained_project(trained, tmp_path):
    return trained.copy(tmp_path / "project")


def has_filter_warning(messages, column):
    return any("data.where" in line and re.search(rf"\b{column}\b", line) for line in messages.splitlines())


@pytest.mark.slow
def test_the_model_equals_that_of_the_table_transformed_in_pandas(trained, project):
    assert project.run(PANDAS_RESULT[IS_INSIDE]).findings["cv"] == pytest.approx(trained.findings["cv"], rel=1e-6)
    with pytest.warns(UserWarning, match=f"{(~IS_INSIDE).sum():,} rows"):
        probabilities = trained.model.predict_proba(TABLE)[:, 1]
    assert probabilities[IS_INSIDE] == pytest.approx(project.model.predict_proba(PANDAS_RESULT[IS_INSIDE])[:, 1])
    assert np.isnan(probabilities[~IS_INSIDE]).all()


def test_filtered_rows_are_flagged_counted_and_excluded_from_the_call_list(trained_project, capsys, monkeypatch):
    monkeypatch.setattr(table_source, "get_batch_size", lambda _: 700)
    table = TABLE.drop(columns=["churn", "customer_id"]).sort_values("region").reset_index(drop=True)
    is_inside = table.region.isin(["North", "South"])
    scores = score_table(trained_project, table.assign(region=table.region.str.upper()), sep=";", decimal=",")
    assert scores.outside_filter.tolist() == (~is_inside).tolist()
    assert scores.row.tolist() == [*range(1, 4001)]
    assert scores[~is_inside][["probability", "prediction", "reason_1"]].isna().all().all()
    assert scores.probability[is_inside].tolist() == pytest.approx(
        trained_project.model.predict_proba(table[is_inside])[:, 1]
    )
    out, err = capsys.readouterr()
    assert f"{(~is_inside).sum():,} rows" in out
    assert "drift" not in err
    assert score_table(trained_project, table, top=50).row.tolist() == scores.nlargest(50, "probability").row.tolist()
    with raises_error("missing-column", match=r"(?=.*'region').*data\.where"):
        score_table(trained_project, table.drop(columns="region"))


@pytest.mark.slow
def test_expressions_receive_parsed_values_in_every_batch(project, monkeypatch):
    monkeypatch.setattr(table_source, "get_batch_size", lambda _: 300)
    table = TABLE.sort_values("region").assign(joined=pd.date_range("2015-01-01", periods=4000))
    exported = table.assign(
        monthly_charge=table.monthly_charge.map("${:,.2f}".format),
        age=table.age.mask(table.index % 50 == 0, -999),
        joined=table.joined.dt.strftime("%d/%m/%Y"),
    ).rename(columns={"data_gb": "Data (GB)"})
    derived = {"a": "monthly_charge * 12 / age", "b": 'ln("Data (GB)" - 10)', "c": "month(joined)", "d": "joined + 30"}
    derived["e"] = "tenure_months // 12"
    parsed = project.read(exported, {"data.where": "region = 'West'", "features.derived": derived})
    west = table[table.region == "West"]
    assert parsed.a.to_numpy() == pytest.approx(
        (west.monthly_charge * 12 / west.age).mask(west.index % 50 == 0), nan_ok=True
    )
    assert parsed.b.to_numpy() == pytest.approx(np.log((west.data_gb - 10).where(west.data_gb > 10)), nan_ok=True)
    assert parsed.e.tolist() == (west.tenure_months // 12).tolist()
    assert parsed.c.tolist() == west.joined.dt.month.tolist()
    assert set(parsed.d - parsed.joined) == {30}


def test_a_column_derived_from_a_leaking_column_or_the_target_is_excluded(project):
    table = TABLE.assign(refund=np.where(TABLE.churn == "Yes", 5, 0))
    derived = {
        "weak_leak": "age + refund / 100",
        "weak_target_leak": "age + (churn = 'Yes')::int / 100",
        "same": "age - age",
    }
    project.run(table, {"features.derived": derived, "features.exclude": ["refund"]}, through="select_features")
    reasons = project.read_csv("reports/columns.csv").set_index("column").reason
    assert "from refund (a leak" in reasons["weak_leak"]
    assert "from the target" in reasons["weak_target_leak"]
    assert reasons["same"] == "constant"


def test_the_inputs_of_a_derived_target_are_excluded(project):
    project.run(
        SAMPLE,
        {"features.derived": {"gone": "age > 50 and data_gb < 20"}, "data.target": "gone", "data.positive": "true"},
        "select_features",
    )
    assert project.roles["age"] == project.roles["data_gb"] == "excluded"


@pytest.mark.slow
def test_a_condition_on_the_outcome_warns_and_does_not_prevent_scoring(project, capsys):
    table = TABLE.assign(refund=np.where(TABLE.churn == "Yes", 5, 0))
    project.run(table, LINEAR_SETTINGS | {"data.where": "refund = 0 or age > 40"}, through="select_features")
    assert has_filter_warning(capsys.readouterr().err, "refund")
    project.run(TABLE, {"data.where": "churn in ('Yes', 'No')"})
    for current in (TABLE.assign(churn=None), TABLE.drop(columns="churn")):
        assert score_table(project, current).probability.notna().all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "settings", "role"),
    [
        ("stage <> 'Closed'", {}, "excluded"),
        ("stage = 'Open'", {}, "excluded"),
        ("stage <> 'Closed'", {"features.exclude": ["stage"]}, "excluded"),
        ("stage <> 'Closed'", {"features.include": ["stage"]}, "categorical"),
    ],
)
def test_a_condition_does_not_hide_the_leakage_of_its_column(project, capsys, where, settings, role):
    random = np.random.default_rng(0)
    is_closed = (TABLE.churn == "Yes") & (random.random(4000) < 0.7)
    table = TABLE.assign(stage=np.where(is_closed, "Closed", random.choice(["Open", "Paused"], 4000)))
    derived = {"paused_age": "age * (stage = 'Paused')::int"}
    project.read(table, {"data.where": f"{where} and age > 20", "features.derived": derived} | settings)
    messages = capsys.readouterr().err
    assert has_filter_warning(messages, "stage")
    assert not has_filter_warning(messages, "age")
    assert (project.roles["stage"], project.roles["age"]) == (role, "numeric")
    assert (project.roles["paused_age"] == "excluded") == (role == "excluded")


@pytest.mark.slow
def test_a_condition_does_not_hide_leakage_in_dated_records(project, capsys):
    export, random = SyntheticBusiness.simulate(2500).export(), np.random.default_rng(0)
    is_closed = export.cancel_date.notna() & (random.random(len(export)) < 0.6)
    export["stage"] = np.where(is_closed, "Closed", random.choice(["Open", "Paused"], len(export)))
    project.run(
        export, LINEAR_SETTINGS | {"data.target": "cancel_date", "data.where": "stage <> 'Closed' and plan <> 'Pro'"}
    )
    messages = capsys.readouterr().err
    assert has_filter_warning(messages, "stage")
    assert not has_filter_warning(messages, "plan")
    assert (project.roles["stage"], project.roles["plan"]) == ("excluded", "categorical")


@pytest.mark.parametrize(
    ("where", "expects_warning"), [("churn = 'No' or age > 40", True), ("churn <> 'Joined' and age > 40", False)]
)
def test_a_condition_that_selects_by_the_target_is_reported(project, capsys, where, expects_warning):
    project.read(
        TABLE.assign(churn=TABLE.churn.mask(TABLE.index % 9 == 0, "Joined")),
        {"data.where": where, "data.positive": "Yes"},
    )
    messages = capsys.readouterr().err
    assert has_filter_warning(messages, "churn") == expects_warning
    assert messages.count("data.where") == expects_warning


def test_a_condition_may_remove_rows_that_make_the_table_invalid(project, capsys):
    table = TABLE.assign(churn=TABLE.churn.where(TABLE.region != "West", "note " + TABLE.customer_id.astype(str)))
    table = pd.concat([table, table[table.region == "West"].assign(churn=lambda rows: rows.churn + "b")])
    assert len(project.read(table, {"data.where": "region <> 'West'"})) == (TABLE.region != "West").sum()
    assert re.search(r"data\.where.*\bregion\b.*\bchurn\b", capsys.readouterr().err)  # It quotes the target's error.


def format_number(number):
    return str(int(number) if number.is_integer() else number)


ROW_FUNCTIONS = {
    "months // 12": lambda months, price: math.trunc(months / 12),
    "(months + price) % 7": lambda months, price: math.fmod(months + price, 7),
    "'y' || (months // 12)": lambda months, price: f"y{math.trunc(months / 12)}",
    "months::varchar || '/' || price": lambda months, price: f"{format_number(months)}/{format_number(price)}",
    "length(concat(months, '')) + price": lambda months, price: len(format_number(months)) + price,
    "nullif('m' || months, 'm3')": lambda months, price: None if months == 3 else f"m{format_number(months)}",
    "printf('$%.2f', price)": lambda months, price: f"${price:.2f}",
    "months & 1": lambda months, price: int(months) & 1 if months.is_integer() else None,
    "price * 4000000000000000000": lambda months, price: price * 4e18,
}


@pytest.mark.parametrize("seed", range(4))
def test_a_derived_value_depends_on_its_row_alone(tmp_path, monkeypatch, seed):
    """Whatever the share of fractional values and the batch size, each row matches Python's result for that row."""
    random = np.random.default_rng(seed)
    monkeypatch.setattr(table_source, "get_batch_size", lambda _: 50 + 40 * seed)
    fractions = random.choice([0.25, 0.5], (200, 2)) * (random.random((200, 2)) < [0, 0.01, 0.3, 0.9][seed])
    table = pd.DataFrame(random.integers(-40, 60, (200, 2)) + fractions, columns=["months", "price"])
    table.to_csv(tmp_path / "table.csv", index=False)
    features = FeatureParams(derived={f"d{index}": sql for index, sql in enumerate(ROW_FUNCTIONS)})
    fitted = fit_sql_transform(lambda: open_table(tmp_path / "table.csv", [], "auto"), DataParams(), features, tmp_path)
    batches = [batch for chunk in fitted.reopen().chunks for batch in chunk()]
    for name, sql in features.derived.items():
        values = [value for batch in batches for value in batch[name].to_pylist()]
        assert values == [ROW_FUNCTIONS[sql](*row) for row in table.to_numpy().tolist()], sql


@pytest.mark.parametrize("training_value", [30, 30.5])
def test_a_fractional_value_changes_no_other_score(project, training_value):
    table = TABLE.assign(tenure_months=TABLE.tenure_months.astype(float))
    table.loc[0, "tenure_months"] = training_value
    derived = {"years": "tenure_months // 12", "digits": "length(tenure_months::varchar)"}
    model = project.run(table, LINEAR_SETTINGS | {"features.derived": derived}, through="train").model
    table.loc[0, "tenure_months"] = 30.5
    assert (model.predict_proba(table)[1:] == model.predict_proba(table[1:])).all()


def test_a_transform_without_sql_version_keeps_its_results():
    """Such a model was trained with true division for each column outside `integer_columns`."""
    formats = {"months": ColumnFormat("numeric"), "price": ColumnFormat("numeric")}
    sql_transform = SqlTransform(
        None, {"a": "months // 12", "b": "price // 10", "c": "months || '/' || price"}, formats, {}, ["months"]
    )
    transformer = SqlTransformer(sql_transform, parse_expressions(sql_transform), drops_filtered_rows=False)
    columns = {"months": np.array([30, 30.5, np.nan]), "price": np.array([35.0, 35, 35])}
    values = {name: transformer.evaluate(name, columns, 3).to_pylist() for name in sql_transform.derived}
    assert values == {"a": [2, 30.5 / 12, None], "b": [3.5] * 3, "c": ["30/35.0", "30.5/35.0", None]}


@pytest.mark.slow
def test_expressions_ignore_the_machines_time_zone_and_calendar(project):
    script = """
import datetime, pyarrow as pa
from churnlab.preprocessing.sql_expressions import SqlExpression
sql = "concat_ws(' ', year(day::timestamptz), hour(to_timestamp(0)), epoch(day::timestamptz)::bigint)"
print(SqlExpression.parse("x", sql, 2).evaluate(pa.table({"day": [datetime.date(2024, 1, 1)]}), [])[0])
"""
    output = project.call("python", "-c", script, TZ="Asia/Tokyo", LC_ALL="th_TH.UTF-8")
    assert output.strip() == f"2024 0 {pd.Timestamp('2024-01-01', tz='UTC').timestamp():.0f}"


@pytest.mark.slow
def test_transforms_apply_to_dated_records(project):
    export = SyntheticBusiness.simulate(2500).export()
    derived = {"yearly": "12 * monthly_price", "paid_share": "total_paid / (total_paid + 500)"}
    project.run(
        export,
        LINEAR_SETTINGS | {"data.target": "cancel_date", "data.where": "plan <> 'Pro'", "features.derived": derived},
    )
    assert (project.roles["yearly"], project.roles["paid_share"]) == ("numeric", "excluded")
    active = export[export.cancel_date.isna()]
    assert project.findings["history"]["timeline"]["active"] == (active.plan != "Pro").sum()
    assert score_table(project, export).probability.isna().tolist() == (active.plan == "Pro").tolist()


@pytest.mark.parametrize(
    ("expression", "code", "pattern"),
    [
        ("age - avg(age)", "forbidden-expression", r"avg\(\)"),
        ("row_number() over (order by age)", "forbidden-expression", "window"),
        ("age + (select max(age) from customer)", "forbidden-expression", "subquery"),
        ("age * random()", "forbidden-expression", r"random\(\)"),
        ("current_date - age", "forbidden-expression", "current_date"),
        ("geomean(age)", "expression-failed", ""),
        ("age), (age", "invalid-expression", "total / months"),
        ("age +", "invalid-expression", "syntax error"),
        ("tenure_month / 12", "unknown-column", "'tenure_months'"),
        ("region * 2", "expression-failed", "region.* text"),
        ("[age, age]", "non-scalar-expression", ""),
        ("'age'", "constant-expression", ""),
        ("age + day('31/01/2022'::date)", "expression-failed", "31/01/2022"),
        ("new + 1", "nested-derived-column", ""),
    ],
)
def test_an_invalid_expression_is_rejected(project, expression, code, pattern):
    with raises_error(code, match=rf"features\.derived\.new\b.*{pattern}"):
        project.run(SAMPLE, {"features.derived": {"new": expression}}, through="select_features")


@pytest.mark.parametrize(
    ("where", "code", "pattern"),
    [("age > 200", "no-rows-match-filter", "4,000"), ("age", "non-boolean-condition", r"data\.where")],
)
def test_an_invalid_condition_is_rejected(project, where, code, pattern):
    with raises_error(code, match=pattern):
        project.run(SAMPLE, {"data.where": where}, through="select_features")


@pytest.mark.parametrize(
    "reader", ["(select count(*) from read_csv('{}'))", "len(read_text('{}'))", "1) from '{}' where (1"]
)
def test_a_model_whose_expression_reads_a_file_is_rejected(trained, tmp_path, reader):
    fields = trained.read_json("models/model.json")
    fields["preprocessor"]["sql_transform"]["derived"]["per_call"] = reader.format(SAMPLE)
    (tmp_path / "model.json").write_text(json.dumps(fields))
    with raises_error("forbidden-expression", match=r"model\.json"):
        churnlab.load_model(tmp_path / "model.json")


@pytest.mark.slow
def test_a_sweep_groups_experiments_by_filter_and_not_by_derived_columns(repo):
    repo.set(LINEAR_SETTINGS).call(
        "churnlab", "sweep", "features.derived={},{new: tenure_months < 6}", "data.where=null,age > 40"
    )
    groups = json.loads(repo.call("churnlab", "compare", "--json"))["groups"]
    names = [{experiment["name"] for experiment in group["experiments"]} - {"HEAD"} for group in groups]
    assert names == [
        {f"derived-{derived}_where-{where}" for derived in ("none", "new")} for where in ("null", "age-40")
    ]
    repo.call("churnlab", "keep", "derived-new_where-age-40")
    assert repo.reproduce() == []
    assert "Only rows where age > 40" in (repo / "reports/report.md").read_text()


@pytest.mark.slow
def test_a_project_without_sql_does_not_import_duckdb_or_adbc(project):
    project.set(LINEAR_SETTINGS | {"data.file": str(SAMPLE)})
    commands = [[ROOT / f"src/{stage}.py"] for stage in STAGES[:2]]
    for command in commands:
        imported = project.call("python", "-X", "importtime", *command)
        assert "duckdb" not in imported
        assert "adbc" not in imported
    project.run_stages(*STAGES[2:5])
    score = ["-m", "churnlab", "score", SAMPLE, "-o", "s.csv", "--model", "models/model.json"]
    assert "duckdb" not in project.call("python", "-X", "importtime", *score)
