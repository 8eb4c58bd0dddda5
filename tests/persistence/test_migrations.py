"""A stored model of format 2 opens whole: no field is dropped on the way to the current format."""

import json

import pytest
from support import ROOT, raises_error

from churnlab.core.filesystem import get_type_adapter
from churnlab.model.model import FORMAT_VERSION, Model
from churnlab.persistence.migrations import migrate_format_2
from churnlab.persistence.model_file import read_model

RELEASED = ROOT / "tests/released"
MODEL_PATHS = sorted(path for path in RELEASED.glob("model-*.json") if not path.stem.endswith("risks"))
PROBLEM_TYPES = {"labeled": "labeled_table", "subscriptions": "subscriptions", "transactions": "transactions"}


def read_fields(name):
    return json.loads((RELEASED / f"model-2-{name}.json").read_text())


@pytest.mark.parametrize("name", PROBLEM_TYPES)
def test_every_migrated_key_is_a_field_of_the_model(name):
    model = get_type_adapter(Model).validate_python(migrate_format_2(read_fields(name)), extra="forbid")
    assert model.problem.type == PROBLEM_TYPES[name]


@pytest.mark.parametrize("name", ["subscriptions", "transactions"])
def test_the_feature_specs_give_the_names_that_format_2_listed(name):
    plan, problem = read_fields(name)["plan"], read_model(RELEASED / f"model-2-{name}.json", Model).problem
    assert ["snapshot date", *problem.built_features] == plan["made"]
    assert problem.feature_groups == plan["measures"]


def test_a_sql_transform_keeps_its_formats_and_integer_columns():
    readings = {"calls": {"kind": "numeric", "placeholders": [-9999]}}
    recipe = {"where": "calls > 0", "derived": {}, "readings": readings, "levels": {}, "whole": ["calls"]}
    fields = migrate_format_2(read_fields("labeled") | {"recipe": recipe})
    transform = get_type_adapter(Model).validate_python(fields, extra="forbid").preprocessor.sql_transform
    assert transform.formats["calls"].sentinels == (-9999,)
    assert transform.integer_columns == ["calls"]


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.name)
def test_a_migrated_model_is_saved_in_the_current_format_and_reads_back_equal(path, tmp_path):
    model = read_model(path, Model)
    model.save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text())["format"] == FORMAT_VERSION
    assert read_model(tmp_path / "model.json", Model) == model


def test_a_purchase_plan_without_its_log_is_invalid(tmp_path):
    fields = read_fields("transactions")
    (tmp_path / "model.json").write_text(json.dumps(fields | {"plan": fields["plan"] | {"logs": []}}))
    with raises_error("invalid-model"):
        read_model(tmp_path / "model.json", Model)
