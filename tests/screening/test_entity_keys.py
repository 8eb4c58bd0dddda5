"""A customer's rows are grouped into one fold, and no report names a person."""

import numpy as np
import pandas as pd
import pytest
from screening_support import has_one_fold_per_key, make_batch, make_mask, parametrize_boundaries
from support import add_labels, make_dataset, score_table

from churnlab.data.schema import ExclusionReason, ScreeningResult
from churnlab.screening.entity_keys import contains_full_names, find_entity_keys

NAMES = np.array([f"Given{number % 40} Family{number // 3}" for number in range(120)])


def make_visits(with_months):
    """120 people with ten rows each and a random effect. A term for each would inflate the AUC and name them."""
    random = np.random.default_rng(11)
    customer = np.repeat(np.arange(120), 10)
    table = add_labels(make_dataset(1200).assign(id=np.arange(1200)), random.normal(-1, 2, 120)[customer], random)
    months = pd.date_range("2024-01-01", periods=10, freq="MS")
    return customer, table.assign(month=np.tile(months, 120)) if with_months else table


@pytest.mark.slow
@pytest.mark.parametrize("with_months", [True, False])
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("patient", NAMES),
        ("account_holder", NAMES),
        ("Versicherter", NAMES),
        ("policy_no", np.arange(120) * 37 + 5000),
        ("household", np.arange(120) + 1),
        ("ref", np.char.add("K-", (np.arange(120) + 700).astype(str))),
    ],
)
def test_repeated_customers_are_grouped_under_any_column_name(project, with_months, name, keys):
    customer, table = make_visits(with_months)
    project.run(table.assign(**{name: keys[customer]}), through="split")
    assert project.roles[name] in ("id", "excluded")
    assert project.read_json("data/split/summary.json")["customers"] == 120
    assert with_months or has_one_fold_per_key(project, customer)  # with months, the split is temporal


def test_a_key_is_detected_by_its_constant_label(project):
    random = np.random.default_rng(11)
    customer, table = make_visits(with_months=False)
    handles = np.array([f"w{number:x}z" for number in random.permutation(120)])
    assert has_one_fold_per_key(
        project.run(table.assign(wer=handles[customer], churn=customer % 3 == 0), through="split"), customer
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{}, {"data.id": "id"}, {"data.id": None}, {"features.include": ["patient"]}], ids=str
)
def test_no_person_is_named_whichever_column_is_the_id(project, settings):
    customer, table = make_visits(with_months=True)
    employer = np.where(customer < 3, "Tiny Firm", np.where(customer % 2, "North", "South"))
    project.run(
        table.assign(patient=NAMES[customer], employer=employer, x3=table.x3.mask(customer == 9)),
        settings,
        through="report",
    )
    tracked = b"".join(project.read_files("reports").values())
    assert project.findings["split"]["customers"] == 120
    assert not any(text in tracked for text in (b"Given", b"Tiny", b"x3 is blank"))


def test_a_label_of_few_people_is_not_named(project):
    table = make_dataset(600)
    labels = np.where(table.churn, "Gone", "Here").astype(object)
    labels[:2] = "Gone to sea", "Here on a visit"
    project.run(table.assign(churn=labels), {"data.positive": ["Gone", "Gone to sea"]}, through="evaluate")
    findings = str(project.findings | {"settings": "are in params.yaml anyway"})
    assert "sea" not in findings
    assert "visit" not in findings


@pytest.mark.parametrize("company_count", [20, 100])
def test_a_unique_id_takes_precedence_over_a_company(project, company_count):
    random = np.random.default_rng(11)
    ids = [f"C{row}" for row in range(900)]
    table = make_dataset(900).assign(
        company=[f"Employer {number}" for number in random.integers(0, company_count, 900)], id=ids
    )
    assert project.run(table).roles["id"] == "id"
    assert project.findings["split"]["customers"] == 900
    assert score_table(project, table).id.tolist() == ids


def test_an_id_that_is_stored_as_a_float_keeps_its_digits(project):
    ids = 4_915_100_000_000 + 7 * np.arange(300)
    make_dataset(300).assign(customer_id=ids.astype(float)).to_parquet(path := project / "floats.parquet")
    assert score_table(project.run(path), path).customer_id.tolist() == list(map(str, ids))


@pytest.mark.parametrize("ids", [{}, {"id": [f"C{row}" for row in range(2000)]}], ids=["no id", "a unique id"])
def test_ordinary_columns_are_not_entity_keys(project, ids):
    random = np.random.default_rng(11)
    age, coupons = random.integers(18, 80, 2000), random.integers(100, 140, 2000)
    ordinary = {
        "age": age,
        "age_group": np.char.add("A", (age // 10).astype(str)),
        "birth_year": 2024 - age,
        "coupon_code": np.char.add("SAVE", coupons.astype(str)),
        "looked_after_by": random.choice(NAMES[:40], 2000),
        "client": random.choice([f"Browser {letter}" for letter in "ABCDEFGHIJK"], 2000),
    }
    project.run(make_dataset(2000).assign(**ordinary, **ids), through="split")
    assert all(project.roles[name] in ("numeric", "categorical") for name in ordinary)
    assert project.read_json("data/split/summary.json")["method"] == "at random"


def is_repeating_key(columns, label=None):
    """Return whether the first of `columns` is detected as the key of customers with several rows."""
    entity_keys = find_entity_keys(make_batch(columns, label), dict.fromkeys(columns), [])
    return next(iter(columns)) in entity_keys.repeating


def to_handles(customer):
    """Return text keys whose format is no evidence."""
    return np.char.add(customer.astype(str), "z")


def make_serials(entity_count=40, rows_per_entity=5, present_share=1):
    serials = np.repeat([f"K-{100 + index}" for index in range(entity_count)], rows_per_entity)
    return np.where(make_mask(len(serials), present_share), serials, "")


@parametrize_boundaries(entity_count=(30, 29), rows_per_entity=(25, 26), present_share=(0.52, 0.48))
def test_serials_are_a_key_if_they_are_many_and_mostly_present(options, expected):
    assert is_repeating_key({"x": make_serials(**options)}) == expected


@parametrize_boundaries(entity_count=(10, 9), rows_per_entity=(200, 201))
def test_a_named_id_needs_fewer_entities(options, expected):
    assert is_repeating_key({"customer_id": make_serials(**options)}) == expected


@parametrize_boundaries(step=(1.45, 1.6))
def test_a_numeric_key_is_nearly_consecutive(options, expected):
    customer = np.repeat(np.arange(60), 5)
    assert is_repeating_key({"x": np.round(options["step"] * customer)}, customer % 2) == expected


@parametrize_boundaries(name_count=(81, 80))
def test_most_levels_of_a_key_must_be_full_names(options, expected):
    levels = [f"Given{index} Family{index}" if index < options["name_count"] else f"{index}z" for index in range(100)]
    assert is_repeating_key({"x": levels * 5}) == expected


@parametrize_boundaries(name_count=(41, 40))
def test_the_lenient_check_needs_fewer_full_names(options, expected):
    levels = [f"Given{index} Family{index}" if index < options["name_count"] else f"{index}z" for index in range(100)]
    assert contains_full_names(levels) == expected


@parametrize_boundaries(entity_count=(44, 38))
def test_a_key_occurs_once_in_each_period(options, expected):
    rows = np.arange(2 * options["entity_count"])
    assert is_repeating_key({"x": to_handles(rows // 2), "month": rows % 2}) == expected


@parametrize_boundaries(violation_count=(23, 27))
def test_a_key_nearly_determines_the_label(options, expected):
    customer = np.repeat(np.arange(1000), 2)
    label = customer % 2
    label[: 2 * options["violation_count"] : 2] ^= 1
    assert is_repeating_key({"x": to_handles(customer)}, label) == expected


@pytest.mark.parametrize(("row_count", "min_pair_count"), [(100, 20), (1000, 100)])
def test_a_dependency_needs_enough_pairs_of_rows(row_count, min_pair_count):
    def is_key(pair_count):
        customer = np.arange(row_count) % (row_count - pair_count)
        return is_repeating_key({"x": to_handles(customer)}, customer % 2)

    assert is_key(min_pair_count)
    assert not is_key(min_pair_count - 1)


@parametrize_boundaries(largest_count=(50, 52))
def test_no_value_of_a_key_is_frequent(options, expected):
    customer = np.maximum(np.arange(1000), options["largest_count"] - 1) // 2
    assert is_repeating_key({"x": to_handles(customer)}, customer % 2) == expected


@parametrize_boundaries(column_count=(2, 1), flag_share=(0.3, 0.26))
def test_a_key_determines_several_varying_columns(options, expected):
    customer = np.repeat(np.arange(100), 5)
    flags = make_mask(100, options.get("flag_share", 0.5))[customer]
    dependent = {f"flag{index}": flags for index in range(options.get("column_count", 2))}
    assert is_repeating_key({"x": to_handles(customer)} | dependent) == expected


@parametrize_boundaries(distinct_count=(995, 985))
def test_an_id_without_a_customers_name_must_be_almost_unique(options, expected):
    sample = make_batch({"device": to_handles(np.arange(1000) % options["distinct_count"])})
    entity_keys = find_entity_keys(sample, {"device": ScreeningResult(ExclusionReason.IDENTIFIER, "")}, [])
    assert entity_keys.id == ("device" if expected else None)
