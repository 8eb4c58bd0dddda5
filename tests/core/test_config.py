"""Parsing and validation of params.yaml."""

import math

import pytest
from support import ROOT, make_dataset, raises_error

from churnlab.core.config import Params, load_params, parse_yaml, validate_params


def parse_params(text):
    return validate_params(parse_yaml(text, "params.yaml"))


def test_the_shipped_file_holds_every_key_at_its_default():
    assert parse_yaml((ROOT / "params.yaml").read_bytes(), "") == Params().model_dump()
    assert load_params(ROOT / "params.yaml") == Params()


def test_values_are_parsed_as_dvc_parses_them():
    params = parse_params("train: {C: 1e-3}\ndata: {positive: Yes}")
    assert (params.train.C, params.data.positive) == (0.001, ["Yes"])
    assert parse_params("train: {C: inf}").train.C == parse_params("train: {C: .inf}").train.C == math.inf
    assert parse_params("data: {positive: [1, 3]}").data.positive == ["1", "3"]


@pytest.mark.parametrize(
    ("text", "code", "pattern"),
    [
        ("train: {solvr: gd}", "invalid-params", r"train\.solvr.* solver\?"),
        ("train: {c: 1}", "invalid-params", r"train\.c.* C\?"),
        ("trian: {C: 1}", "invalid-params", r"trian.* train\?"),
        ("train: {C: -1}", "invalid-params", r"train\.C .*-1.*auto.* 0"),
        ("train: {C: true}", "invalid-params", r"train\.C .*True"),
        ("train: {C: .nan}", "invalid-params", r"train\.C .*nan"),
        ("train: {solver: adam}", "invalid-params", "adam.*newton, gd, lbfgs"),
        ("split: {test_size: 20}", "invalid-params", r"split\.test_size .*20.* 0 .* 1"),
        ("evaluate: {threshold: profit}", "invalid-params", r"campaign\.contact_cost"),
        ("data: {encoding: klingon}", "invalid-params", r"data\.encoding .*'klingon'"),
        ("data: {encoding: rot13}", "invalid-params", r"data\.encoding .*'rot13'"),
        ("data: {positive: 2024-13-45}", "invalid-yaml", r"month.*1\.\.12"),
        ("train: 3", "invalid-params", "^train .*`key: value`"),
        ("train:\n  C: [1", "invalid-yaml", "line 2"),
        ("", "invalid-params", r"^params\.yaml .*`key: value`"),
    ],
)
def test_an_invalid_setting_is_named_with_its_expected_value(text, code, pattern):
    with raises_error(code, match=pattern):
        parse_params(text)


@pytest.mark.parametrize(
    ("settings", "code", "pattern"),
    [
        ({"data.target": "chrun"}, "unknown-column", r"data\.target .*'chrun'.*'churn'"),
        ({"features.columns": ["x0", "height"]}, "unknown-column", r"features\.columns .*'height'.*x0, x1"),
        ({"features.columns": ["x0", "churn"]}, "conflicting-column-settings", r"data\.target"),
        ({"features.exclude": ["x0", "x1", "x2", "x3"]}, "no-features", None),
        (
            {"features.include": ["x0"], "features.exclude": ["x0"]},
            "conflicting-column-settings",
            r"features\.include.*x0",
        ),
        ({"features.categorical": ["x9"]}, "unknown-column", r"features\.categorical .*'x9'"),
        ({"data.positive": "gone"}, "unknown-positive-label", r"data\.positive.*'gone'"),
        ({"split.test_size": 0.001}, "too-few-of-a-class", r"0\.001"),
        ({"split.test_size": 0.99}, "too-few-of-a-class", r"0\.99"),
        ({"campaign.customer_value": "worth"}, "unknown-column", r"campaign\.customer_value .*'worth'"),
        ({"data.file": "nowhere.csv"}, "file-not-found", r"nowhere\.csv"),
    ],
)
def test_a_setting_that_conflicts_with_the_table_is_an_error(project, settings, code, pattern):
    with raises_error(code, match=pattern):
        project.run(make_dataset(200), settings)
