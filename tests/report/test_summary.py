"""Every number in the report's summary, recomputed from the raw file with pandas."""

import re

import numpy as np
import pytest
from sklearn import metrics
from support import Project, get_public_path

PUBLIC_TABLES = {  # name: (file name, target, label expression)
    "Telco": ("Telco-Customer-Churn.csv", "Churn", "Churn == 'Yes'"),
    "bank": ("bank-churn.csv", "Exited", "Exited == 1"),
    "ChurnData": ("ChurnData.csv", "churn", "churn == 1"),
}


@pytest.fixture(scope="module")
def get_report_and_reference(report, reference, render_report, compute_reference, tmp_path_factory):
    """A cached function from a table's name to its RenderedReport and ReferenceResults."""
    cache = {"sample": (report, reference)}

    def get_cached(name):
        if name not in cache:
            file_name, target, label_expression = PUBLIC_TABLES[name]
            path = get_public_path(file_name)
            project = Project.create_bare(tmp_path_factory.mktemp(name)).run(path, {"data.target": target})
            cache[name] = render_report(project), compute_reference(project, path, label_expression)
        return cache[name]

    return get_cached


def parse_segments(report):
    """Return a dict from each segment's conditions to the text with its statistics."""
    return dict(re.findall(r"Where (.+?): (.+? of all leavers\.)", report.get_answer("Who leaves?")))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sample", *PUBLIC_TABLES])
def test_summary_matches_the_raw_table(get_report_and_reference, name):
    report, reference = get_report_and_reference(name)
    labels, test_set = reference.all_rows["label"], reference.test_set
    report.assert_numbers(report.get_answer("How many leave?"), labels.mean(), labels.sum(), len(labels))

    segments = parse_segments(report)
    masks = {conditions: reference.match_conditions(conditions) for conditions in segments}
    if name != "ChurnData":
        assert 3 <= len(masks) <= 5
    assert np.max(sum(masks.values())) <= 1
    assert all(conditions.count(" and ") <= 2 for conditions in masks)
    assert list(masks) == report.project.read_csv("reports/segments.csv")["segment"].tolist()
    for conditions, mask in masks.items():
        report.assert_numbers(segments[conditions], labels[mask].mean(), mask.sum(), labels[mask].sum() / labels.sum())
        assert test_set["label"][mask[test_set.index]].mean() > test_set["label"].mean()

    bin_pattern = r"(\S+)(?: left)? where it is (.+?) \((\S+) customers\)"
    answer = report.get_answer("What goes with leaving?")
    contrasts = re.findall(rf"(\w+): {bin_pattern}, against {bin_pattern}\.", answer)
    assert contrasts
    assert len(contrasts) == answer.count(", against ")
    for column, *fields in contrasts:
        for rate, bin_label, count in (fields[:3], fields[3:]):
            mask = reference.match_bin(column, bin_label)
            report.assert_numbers(f"{rate} {count}", labels[mask].mean(), mask.sum())
            if mask.mean() < 0.05:
                assert labels[mask].mean() > 2 * labels.mean()

    is_contacted = test_set["risk"] >= reference.threshold
    recall = test_set["label"][is_contacted].sum() / test_set["label"].sum()
    contacted_share = is_contacted.mean()
    report.assert_numbers(
        report.get_answer("What should we do?"), 1000 * contacted_share, 1000, recall, contacted_share
    )

    folds = reference.training_set.groupby("fold")
    cv_auc = np.mean([metrics.roc_auc_score(fold["label"], fold["out_of_fold"]) for _, fold in folds])
    test_auc = metrics.roc_auc_score(test_set["label"], test_set["risk"])
    small_class_counts = [labels.sum()] if name == "ChurnData" else []
    answer = report.get_answer("Can the model be trusted?")
    report.assert_numbers(answer, *small_class_counts, test_auc, len(test_set), *reference.delong_interval, cv_auc, 0.5)
    assert answer.startswith("Only with care" if small_class_counts else "Yes, for choosing whom to contact")


def test_bank_summary_names_the_two_highest_risk_segments(get_report_and_reference):
    report, reference = get_report_and_reference("bank")
    table = reference.all_rows
    masks = [reference.match_conditions(conditions) for conditions in parse_segments(report)]
    for expected in (table["NumOfProducts"] >= 3, (table["IsActiveMember"] == 0) & (table["Age"] > 50)):
        closest = max(masks, key=lambda mask: (mask & expected).sum())
        assert expected[closest].mean() > 0.8
        assert closest[expected].mean() > 0.6
        assert table["label"][closest].mean() > 0.8
    assert "NumOfProducts" not in "".join(report.parse_table("Odds ratios in figures"))


def test_telco_collinear_columns_form_one_driver_without_a_warning(get_report_and_reference):
    report, _ = get_report_and_reference("Telco")
    overlaps = report.project.read_csv("reports/importance.csv").set_index("feature")["overlaps"]
    assert overlaps["tenure"] == "TotalCharges"
    assert len(overlaps["InternetService"].split(", ")) == 7
    assert list(report.project.failed_checks) == ["separation"]
    assert "11 blanks in TotalCharges, all stayers" in report.markdown
    assert not re.search("tenure|Charges|Internet", "".join(report.parse_table("Odds ratios in figures")))
    assert re.search(r"Where Contract is Month-to-month, 43% left, but .+ also differ in tenure", report.markdown)
    assert 'features.exclude to ["gender", "SeniorCitizen"]' in report.markdown


def test_recall_on_a_small_test_set_is_not_interpolated(get_report_and_reference):
    report, reference = get_report_and_reference("ChurnData")
    recall_text = report.parse_table("Shorter and longer lists")["The riskiest 200"][0]
    report.assert_numbers(recall_text, reference.compute_recall(0.2))
