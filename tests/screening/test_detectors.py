"""Each registered detector has a column that only it detects, and a nearly identical one that no detector does."""

import pkgutil
from dataclasses import dataclass, field, replace
from importlib import import_module
from unittest.mock import patch

import numpy as np
import pytest
from screening_support import make_batch, make_mask
from support import make_dataset

import churnlab.screening
from churnlab.data.row_batch import CategoricalArray
from churnlab.screening.cohort_effects import SpellOutcomes
from churnlab.screening.date_leakage import detect_date_leakage
from churnlab.screening.detectors import DetectorRegistry
from churnlab.screening.roles import screen_columns
from churnlab.screening.sentinel_detection import detect_sentinels
from churnlab.screening.temporal_leakage import detect_temporal_leakage

FIRST_DAY = 19_000  # in 2022
BOUNDARIES = []


@dataclass(frozen=True)
class ColumnCase:
    values: object
    name: str = "x"
    label: object = None
    target: str = "churn"
    is_date: bool = False
    other_columns: dict = field(default_factory=dict)
    spells: SpellOutcomes | None = None


def register_boundaries(detector, **boundaries):
    """Register a case factory. Each keyword is one of its parameters, with a value that fires and one that passes."""

    def append_boundaries(make_case):
        for parameter, values in boundaries.items():
            case_id = f"{make_case.__name__.removeprefix('make_')}-{parameter}"
            BOUNDARIES.append(pytest.param(detector, make_case, parameter, *values, id=case_id))
        return make_case

    return append_boundaries


def run_all_detectors(case):
    """Return the result of every detector that fires on `case`, in all registries and regardless of precedence."""
    label = case.spells.has_churned if case.spells else case.label
    sample = make_batch({case.name: case.values} | case.other_columns, label)
    values, results = sample.columns[case.name], []
    kind = "categorical" if isinstance(values, CategoricalArray) else "date" if case.is_date else "numeric"
    with patch.object(DetectorRegistry, "run", lambda registry, column: results.extend(registry.iter_results(column))):
        screen_columns(sample.select([case.name]), {case.name: kind}, case.target, sample.size)
        if kind != "categorical":
            detect_sentinels(None, case.name, kind, values, np.array([np.nanmin(values), np.nanmax(values)]))
        if case.is_date:
            detect_date_leakage(sample, list(sample.columns), [case.name])
        if case.spells:
            detect_temporal_leakage(case.name, values, case.spells, -np.inf)
    return results


# Identifiers


def repeat_levels(template, level_count, row_count=200):
    return [template.format(index % level_count) for index in range(row_count)]


@register_boundaries("repeated_numeric_id", minimum=(1000, 990), distinct_count=(50, 49), row_count=(3600, 3601))
def make_repeated_ids(minimum=5000, distinct_count=60, row_count=200):
    return ColumnCase(minimum + 7 * (np.arange(row_count) % distinct_count), "order_no")


@register_boundaries("row_number", step=(4.9, 5.1), row_count=(10, 9))
def make_sorted_row_numbers(step=1, row_count=200):
    return ColumnCase(np.round(step * np.arange(row_count)))


@register_boundaries("row_number", step=(1.45, 1.55))
def make_unsorted_row_numbers(step):
    return ColumnCase(np.round(step * np.arange(200))[::-1])


@register_boundaries("named_numeric_id", distinct_count=(180, 179), name=("row", "score"))
def make_named_ids(distinct_count=190, name="order_no"):
    return ColumnCase(10 * (np.arange(200) % distinct_count), name)


@register_boundaries("named_numeric_id", maximum=(1_000_000, 999_998))
def make_phone_numbers(maximum):
    return ColumnCase(maximum - 4001 * np.arange(200), "phone")


@register_boundaries("serial_number", minimum=(1_000_000, 850_000), ratio=(1.19, 1.21))
def make_serial_numbers(minimum=2_000_000, ratio=1.1):
    return ColumnCase(np.linspace(minimum, ratio * minimum, 200).round())


@register_boundaries("serial_number", minimum=(1_000_000_000, 400_000_000))
def make_very_long_numbers(minimum):
    return make_serial_numbers(minimum, ratio=2)


@register_boundaries("person_name", level_count=(5, 4))
def make_surnames(level_count):
    return ColumnCase(repeat_levels("Family{}", level_count), "surname")


@register_boundaries("person_name", level_count=(20, 19))
def make_bare_names(level_count):
    return ColumnCase(repeat_levels("Family{}", level_count), "name")


@register_boundaries("sentences", space_count=(3, 2), level_count=(101, 100))
def make_sentences(space_count=5, level_count=150):
    return ColumnCase(repeat_levels("word " * space_count + "{}", level_count))


@register_boundaries("long_text", length=(61, 60), level_count=(10, 9))
def make_long_text(length=80, level_count=10):
    return ColumnCase(repeat_levels("{}".ljust(length + 1, "z"), level_count))


@register_boundaries("contact_values", address_count=(11, 10))
def make_addresses(address_count):
    return ColumnCase([f"a{index}@example.com" if index < address_count else f"z{index}" for index in range(20)] * 10)


@register_boundaries("named_contact", level_count=(41, 40))
def make_named_contacts(level_count):
    return ColumnCase(repeat_levels("ext{}", level_count), "phone")


@register_boundaries("unique_text", level_count=(181, 180))
def make_unique_text(level_count):
    return ColumnCase(repeat_levels("k{}", level_count))


# Sentinels


@register_boundaries("sentinel_out_of_range", maximum=(495, 505))
def make_outlying_sentinel(maximum):
    return ColumnCase(np.append(np.linspace(0.5, maximum, 200), 999))


@register_boundaries("sentinel_isolated_spike", maximum=(89, 91), spike_count=(5, 4), ordinary_count=(780, 820))
def make_isolated_spike(maximum=80, spike_count=8, ordinary_count=200):
    return ColumnCase(np.append(np.linspace(0.5, maximum, ordinary_count), [99] * spike_count))


@register_boundaries("sentinel_isolated_spike", distinct_count=(21, 20))
def make_spike_above_a_scale(distinct_count):
    return ColumnCase(np.append(np.repeat(88 - np.arange(distinct_count), 10), [99] * 10))


@register_boundaries("sentinel_tall_spike", spike_count=(20, 19), value=(999, 99))
def make_tall_spike(spike_count=40, value=999):
    return ColumnCase(np.append(np.repeat(np.linspace(0.5, 1500, 100), 4), [value] * spike_count))


# Target leakage


def make_groups(*groups, **options):
    """Each group is a value, with its numbers of positives and of negatives."""
    values = np.repeat([value for value, _, _ in groups], [sum(counts) for _, *counts in groups])
    return ColumnCase(values, label=np.concatenate([np.repeat([1, 0], counts) for _, *counts in groups]), **options)


def make_marked_group(value, positive_count, negative_count, other_value="a", totals=(1000, 3000), **options):
    others = (other_value, totals[0] - positive_count, totals[1] - negative_count)
    return make_groups((value, positive_count, negative_count), others, **options)


@register_boundaries(
    "named_presence",
    counts=((91, 9), (89, 11)),
    totals=((6200, 3800), (6450, 3550)),
    name=("cancel_note", "note"),
)
def make_cancellation_notes(counts=(95, 5), totals=(1000, 3000), name="cancel_note"):
    return make_marked_group("price", *counts, other_value="", totals=totals, name=name)


@register_boundaries("named_presence", present_count=(20, 19))
def make_rare_cancellation_notes(present_count):
    return make_cancellation_notes((present_count - 1, 1))


@register_boundaries("present_only_if_churned", present_count=(7, 6))
def make_rare_values(present_count):
    return make_marked_group("price", present_count, 0, other_value="", totals=(500, 500))


@register_boundaries("missingness_marks_churned", positive_count=(255, 245))
def make_missing_for_positives(positive_count):
    return make_marked_group("", positive_count, 2)


@register_boundaries("missingness_marks_retained", negative_count=(2430, 2370))
def make_missing_for_negatives(negative_count):
    return make_marked_group("", 0, negative_count)


@register_boundaries("pure_values", positive_count=(355, 345))
def make_nearly_pure_level(positive_count):
    return make_marked_group("b", positive_count, 2)


@register_boundaries("pure_values", positive_count=(155, 145))
def make_perfectly_pure_level(positive_count):
    return make_marked_group("b", positive_count, 0)


@register_boundaries("pure_values", positive_count=(105, 95))
def make_named_pure_level(positive_count):
    return make_marked_group("b", positive_count, 1, name="churn_reason")


@register_boundaries("pure_values", negative_count=(119, 121))
def make_impure_level(negative_count):
    return make_marked_group("b", 10_000 - negative_count, negative_count, totals=(20_000, 10_000))


@register_boundaries("pure_values", positive_count=(20, 19))
def make_small_pure_level(positive_count):
    return make_marked_group("b", positive_count, 0, totals=(100, 100))


@register_boundaries("pure_tail", recall=(0.46, 0.44), negative_count=(16, 17), sign=(-1, 0))
def make_pure_tail(recall=0.5, negative_count=0, sign=1):
    tail_count = round(22_000 * recall)
    label = np.concatenate([make_mask(2 * (22_000 - tail_count), 0.5), [1] * tail_count, [0] * negative_count])
    return ColumnCase(sign * (np.arange(len(label)) + 0.5), label=label)


def make_predictor(auc, cardinality=4, **options):
    """All positives tie with 2 (1 − `auc`) of the negatives at the highest value."""
    tied_count = round(6000 * (1 - auc))
    lower = [(FIRST_DAY - step, 0, (3000 - tied_count) // (cardinality - 1)) for step in range(1, cardinality)]
    return make_groups((FIRST_DAY, 1000, tied_count), *lower, **options)


@register_boundaries("date_auc", auc=(0.955, 0.945))
def make_predictive_date(auc):
    return make_predictor(auc, is_date=True)


@register_boundaries("value_auc", auc=(0.987, 0.983))
def make_predictive_number(auc):
    return make_predictor(auc)


@register_boundaries(
    "target_name_auc",
    auc=(0.805, 0.795),
    names=(("exit_score", "Exited"), ("account_age", "Account Closed")),
)
def make_named_predictor(auc=0.85, names=("churn_score", "churn")):
    return make_predictor(auc, name=names[0], target=names[1])


@register_boundaries("target_name_auc", name=("attri_score", "attraction"))
def make_predictor_with_a_stem(name):
    return make_predictor(0.85, name=name, target="attrition")


@register_boundaries("target_name_auc", target=("gone", "one"))
def make_predictor_of_a_short_target(target):
    return make_predictor(0.85, name="gone_score", target=target)


@register_boundaries("target_name_auc", frequency_rank=(5, 6))
def make_level_that_means_churn(frequency_rank):
    frequent = [(f"level{index}", 5, 500) for index in range(frequency_rank - 1)]
    return make_groups(*frequent, ("cancelled", 100, 400))


@register_boundaries("status_auc", auc=(0.885, 0.875))
def make_status(auc):
    return make_predictor(auc, name="status")


@register_boundaries("flag_auc", auc=(0.925, 0.915), cardinality=(3, 4))
def make_flag(auc=0.94, cardinality=2):
    return make_predictor(auc, cardinality)


def make_dependent_date(elapsed_days, label, other_columns, shifted_share=1):
    """The date is a function of `other_columns`, but is shifted at random for `shifted_share` of the positives."""
    shifts = np.zeros(len(label))
    shifts[label] = make_mask(label.sum(), shifted_share) * np.random.default_rng(1).normal(0, 300, label.sum())
    return ColumnCase(FIRST_DAY - elapsed_days + shifts, label=label, is_date=True, other_columns=other_columns)


@register_boundaries("date_residual_auc", shifted_share=(0.42, 0.38), noise=(23, 27), positive_count=(20, 19))
def make_signup_with_tenure(shifted_share=1, noise=0, positive_count=500):
    random = np.random.default_rng(0)
    tenures, label = np.linspace(0, 1000, 2000), make_mask(2000, positive_count / 2000)
    elapsed_days = tenures + noise * random.choice([-1, 1], 2000)
    return make_dependent_date(elapsed_days, label, {"tenure": tenures}, shifted_share)


@register_boundaries("date_residual_auc", level_count=(12, 13))
def make_date_with_month_names(level_count):
    days = np.random.default_rng(0).uniform(0, 30 * level_count, 4000)
    return make_dependent_date(days, make_mask(4000, 0.3), {"month": [f"m{day // 30}" for day in days]})


@register_boundaries("date_residual_auc", negative_count=(24, 23))
def make_date_with_four_regressors(negative_count):
    parts = np.random.default_rng(0).uniform(0, 100, (4, 200))
    return make_dependent_date(
        parts.sum(axis=0), np.arange(200) >= negative_count, dict(zip("abcd", parts, strict=True))
    )


# Temporal leakage


def make_spell_groups(*groups):
    """Each group is (spell count, start day, tenure, churn indicator, share of the values that are 1 and not 0)."""
    counts = [group[0] for group in groups]
    start_days, tenures, has_churned = (np.repeat([group[index] for group in groups], counts) for index in (1, 2, 3))
    values = np.concatenate([make_mask(count, share) for count, *_, share in groups])
    return ColumnCase(values.astype(float), spells=SpellOutcomes(start_days, tenures, has_churned))


def make_time_proxy(row_count, explained_variance):
    """Return two levels that explain `explained_variance` of the row index. A median split explains 0.75."""
    is_flipped = make_mask(row_count, (1 - np.sqrt(explained_variance / 0.75)) / 2)
    return np.where((np.arange(row_count) < row_count / 2) ^ is_flipped, "a", "b")


@register_boundaries("tenure_proxy", explained_variance=(0.52, 0.48))
def make_tenure_proxy(explained_variance):
    tenures, has_churned = np.arange(2000), make_mask(2000, 0.01)
    spells = SpellOutcomes(np.where(has_churned, -3000, -tenures), tenures, has_churned)
    return ColumnCase(make_time_proxy(2000, explained_variance), spells=spells)


def make_retained_spells(tenures):
    return SpellOutcomes(-tenures, tenures, np.zeros(len(tenures), bool))


@register_boundaries("running_total", intercept=(290, 320), row_count=(30, 29))
def make_running_total(intercept=0, row_count=1000):
    tenures = np.linspace(130, 1300, row_count)
    return ColumnCase(intercept + tenures + 0.5, spells=make_retained_spells(tenures))


@register_boundaries("running_total", row_count=(125, 95))
def make_noisy_running_total(row_count):
    tenures = np.linspace(0, 2000, row_count)
    return ColumnCase(tenures * make_mask(row_count, 0.5), spells=make_retained_spells(tenures))


@register_boundaries("running_total", old_cohort_share=(0.2, 0.24))
def make_discontinued_discount(old_cohort_share):
    """The more customers of the old cohort have it, the more significant the cohort effect among churned customers."""
    new_cohort = [(500, -10, 10, False, 0), (50, -10, 5, True, 0)]
    old_cohort = [(500, -500, 500, False, old_cohort_share), (50, -500, 5, True, old_cohort_share)]
    return make_spell_groups(*new_cohort, *old_cohort)


@register_boundaries(
    "cleared_at_churn", churned_share=(0.96, 0.94), retained_share=(0.79, 0.81), churned_count=(30, 29)
)
def make_cleared_value(churned_share=0.97, retained_share=0.5, churned_count=200):
    return make_spell_groups(
        (churned_count, 0, 100, True, 1 - churned_share), (1000, 0, 100, False, 1 - retained_share)
    )


@register_boundaries("overwritten_at_churn", churned_share=(0.995, 0.985), trend_z=(-3.7, -4.3))
def make_overwritten_value(churned_share=1, trend_z=0):
    change = trend_z / np.sqrt(1000) / 2
    retained = [(500, -200, 200, False, 0.5 - change), (500, -201, 201, False, 0.5 + change)]
    return make_spell_groups((200, -200, 10, True, churned_share), *retained)


@register_boundaries("churn_date_proxy", explained_variance=(0.52, 0.48), churned_count=(30, 29))
def make_churn_date_proxy(explained_variance=0.75, churned_count=1000):
    values = np.append(make_time_proxy(churned_count, explained_variance), ["a", "b"] * 1000)
    tenures = np.append(np.arange(churned_count), [1000] * 2000)
    return ColumnCase(values, spells=SpellOutcomes(np.zeros(len(values)), tenures, tenures < 1000))


@register_boundaries("vanishing_cohort_effect", slope=(0.45, 0.55), difference=(0.049, 0.043))
def make_cohorts(slope=0, difference=0.1, churned_count=1000, retained_count=1000):
    """Two cohorts have the means 0.5 ± `difference`, and their churned customers 0.5 ± `slope` × `difference`."""
    retained_difference = difference * (1 + (1 - slope) * churned_count / retained_count)
    churned = [(churned_count, sign, 100, True, 0.5 + sign * slope * difference) for sign in (-1, 1)]
    retained = [(retained_count, sign, 100, False, 0.5 + sign * retained_difference) for sign in (-1, 1)]
    return make_spell_groups(*churned, *retained)


@register_boundaries("vanishing_cohort_effect", difference=(0.088, 0.075), churned_count=(50, 49))
def make_cohorts_with_little_churn(difference=0.2, churned_count=100):
    return make_cohorts(difference=difference, churned_count=churned_count, retained_count=2000)


def compute_share_difference(gain, row_count):
    """Return d such that two halves with the shares 0.5 ± d give `gain`, after a penalty of 5 for the regressor."""
    return np.sqrt(-np.expm1(-(gain + 5) / row_count)) / 2


@register_boundaries("changed_by_churn", gain=(4.5, 3.5))
def make_value_changed_by_churn(gain):
    difference = compute_share_difference(gain, 20_000)
    retained = [(5000, 0, tenure, False, 0.5 - difference) for tenure in (10, 190)]
    return make_spell_groups((10_000, 0, 200, True, 0.5 + difference), *retained)


@register_boundaries("changed_by_churn", frequency_rank=(8, 9))
def make_level_set_at_churn(frequency_rank):
    frequent = [(f"level{index}", 400, 400) for index in range(frequency_rank - 1)]
    case = make_groups(*frequent, ("paused", 250, 100), ("other", 50, 200))
    has_churned = case.label == 1
    tenures = np.where(has_churned, 200, np.resize([10, 190], len(has_churned)))
    return replace(case, spells=SpellOutcomes(np.zeros(len(tenures)), tenures, has_churned))


@register_boundaries("changed_by_tenure", gain=(4.5, 3.5))
def make_value_changed_by_tenure(gain):
    difference = compute_share_difference(gain, 20_000)
    retained = [(10_000, 0, 200 + 100 * sign, False, 0.5 + sign * difference) for sign in (-1, 1)]
    return make_spell_groups((30, 0, 200, True, 0.5), *retained)


@register_boundaries(
    "rolling_window",
    new_share=(0.38, 0.42),
    new_tenure=(14, 15),
    recent_tenure=(120, 121),
    new_count=(5, 4),
)
def make_window_count(new_share=0, new_tenure=7, recent_tenure=60, new_count=100, recent_count=100, recent_share=0.8):
    new = (new_count, -new_tenure, new_tenure, False, new_share)
    recent = (recent_count, -recent_tenure, recent_tenure, False, recent_share)
    return make_spell_groups(new, recent, (200, -500, 500, False, 0))


@register_boundaries("rolling_window", group_size=(25, 15))
def make_noisy_window_count(group_size):
    return make_window_count(new_share=0.2, new_count=group_size, recent_count=group_size, recent_share=0.6)


@register_boundaries("activity_name", name=("logins", "initial_logins"))
def make_activity_count(name):
    return replace(make_spell_groups((100, 0, 100, True, 0.5), (100, 0, 100, False, 0.5)), name=name)


@pytest.mark.parametrize(("detector", "make_case", "parameter", "firing_value", "passing_value"), BOUNDARIES)
class TestBoundaries:
    def test_only_this_detector_fires(self, detector, make_case, parameter, firing_value, passing_value):
        results = run_all_detectors(make_case(**{parameter: firing_value}))
        assert [result.detector for result in results] == [detector]

    def test_no_detector_fires(self, detector, make_case, parameter, firing_value, passing_value):
        assert run_all_detectors(make_case(**{parameter: passing_value})) == []


def test_every_registered_detector_has_a_unique_name_and_a_boundary():
    modules = [
        import_module(f"churnlab.screening.{module.name}")
        for module in pkgutil.iter_modules(churnlab.screening.__path__)
    ]
    registries = {value for module in modules for value in vars(module).values() if isinstance(value, DetectorRegistry)}
    names = [detector.name for registry in registries for detector in registry.detectors]
    assert sorted(names) == sorted({boundary.values[0] for boundary in BOUNDARIES})


def test_the_first_registered_detector_takes_precedence():
    case = make_predictor(0.987, name="churn_status")
    assert [result.detector for result in run_all_detectors(case)] == ["value_auc", "target_name_auc", "status_auc"]
    sample = make_batch({case.name: case.values}, case.label)
    assert screen_columns(sample, {case.name: "numeric"}, case.target, sample.size)[case.name].detector == "value_auc"


def test_the_column_report_has_the_detector_with_its_statistic_and_threshold(project):
    case = make_predictor(0.9)
    table = make_dataset(len(case.label)).assign(churn=case.label, status=case.values / 2)
    table.loc[:9, "x0"] = -9999
    report = project.run(table, through="select_features").read_csv("reports/columns.csv").set_index("column")
    assert report.columns.tolist() == ["role", "reason", "detector", "statistic", "threshold"]
    assert report.detector.dropna().to_dict() == {"x0": "sentinel_out_of_range", "status": "status_auc"}
    assert report.statistic["status"] == pytest.approx(0.9, abs=0.002)
    assert 0.8 < report.threshold["status"] < report.statistic["status"]
    assert report.role["x0"] == "numeric"
    assert report.statistic["x0"] > report.threshold["x0"]
