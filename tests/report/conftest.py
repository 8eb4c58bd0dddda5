"""Fixtures that render a report, and that recompute its values independently from the raw table."""

import re
from functools import cached_property

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn import metrics
from support import SAMPLE, Project

from churnlab.model.splitting import TEST
from churnlab.report import style

CAMPAIGN_SETTINGS = {"campaign.contact_cost": 6, "campaign.save_rate": 0.3, "campaign.customer_value": "monthly_charge"}
CATEGORICAL_COLUMNS = ["region", "contract", "internet", "payment"]
ODDS_RATIO_STEPS = {
    "age": 10,
    "tenure_months": 10,
    "monthly_charge": 20,
    "data_gb": 10,
    "support_calls": 1,
    "satisfaction": 1,
}


class RenderedReport:
    """Runs the report stage, and holds the Markdown text and the Matplotlib axes of each figure."""

    def __init__(self, project):
        self.project, self._axes_by_svg = project, {}
        to_svg = style.to_svg

        def record_axes(axes):
            svg = to_svg(axes)
            self._axes_by_svg[svg] = axes
            return svg

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(style, "to_svg", record_axes)
            project.run_stages("report")
        self.markdown = (project / "reports/report.md").read_text().replace("\\", "").replace("&lt;", "<")

    def get_axes(self, name):
        return self._axes_by_svg[(self.project / f"reports/figures/{name}.svg").read_text()]

    def get_answer(self, question):
        return self.markdown.split(f"**{question}** ")[1].splitlines()[0]

    def parse_table(self, title):
        """Return a dict from the first cell of each row to its other cells."""
        _, _, *lines = self.markdown.split(f"### {title}\n\n")[1].split("\n\n")[0].splitlines()
        rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
        return {key: cells for key, *cells in rows}

    @staticmethod
    def assert_numbers(text, *expected):
        """Assert that the numbers in `text` are exactly `expected`, each rounded to its displayed precision."""
        matches = re.findall(r"(-?\d+(?:\.(\d+))?)(%?)", text.replace(",", "").replace("−", "-"))
        assert len(matches) == len(expected), text
        for (number, decimals, is_percent), value in zip(matches, expected, strict=True):
            value = 100 * value if is_percent else value
            assert float(number) == pytest.approx(value, abs=0.501 * 10 ** -len(decimals)), text


class ReferenceResults:
    """Expected values. They use only churnlab's split and predictions, and recompute everything else."""

    def __init__(self, project, path=SAMPLE, label_expression="churn == 'Yes'"):
        self.model = project.model
        table = project.read_csv(path)
        self.all_rows = table.assign(
            label=table.eval(label_expression), risk=self.predict_risk(table), fold=project.folds
        )
        self.test_set = self.all_rows[self.all_rows["fold"] == TEST]
        out_of_fold = expit(np.load(project / "data/folds/out_of_fold.npy"))
        self.training_set = self.all_rows[self.all_rows["fold"] != TEST].assign(out_of_fold=out_of_fold)

    def predict_risk(self, table):
        return self.model.predict_proba(table, allow_shift=True)[:, 1]

    def match_conditions(self, conditions):
        """Return a mask of `all_rows` for a segment's description, such as "age > 40 and region is North"."""
        table = self.all_rows
        mask = pd.Series(True, table.index)
        for condition in conditions.split(" and "):
            name, operator, value = re.fullmatch(r"(\w+) (is not|is|>|≤) (.+)", condition).groups()
            if value == "blank":
                mask &= table[name].isna()
                continue
            value = float(value.replace(",", "")) if pd.api.types.is_numeric_dtype(table[name]) else value
            mask &= getattr(table[name], {"is not": "ne", "is": "eq", ">": "gt", "≤": "le"}[operator])(value)
        return mask

    def match_bin(self, column_name, bin_label):
        """Return a mask of `all_rows` for a bin's label, such as "up to 5"."""
        column = self.all_rows[column_name]
        if not pd.api.types.is_numeric_dtype(column):
            return column.isin(re.split(" or |, ", bin_label))
        if bin_label == "blank":
            return column.isna()
        bounds = [float(number.replace(",", "")) for number in re.findall(r"\d[\d,.]*\d|\d", bin_label)]
        if bin_label.startswith("up to"):
            return column <= bounds[0]
        if bin_label.startswith("over"):
            return column.between(bounds[0], [*bounds, np.inf][1], inclusive="right")
        return column.between(bounds[0], bounds[-1])

    @staticmethod
    def find_best_f1_threshold(rows):
        precision, recall, thresholds = metrics.precision_recall_curve(rows["label"], rows["out_of_fold"])
        return thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])]

    @cached_property
    def threshold(self):
        return self.find_best_f1_threshold(self.training_set)

    def compute_recall(self, contacted_share):
        """Return the recall of the `contacted_share` of test rows with the highest risk."""
        contacted = self.test_set.nlargest(round(contacted_share * len(self.test_set)), "risk")
        return contacted["label"].sum() / self.test_set["label"].sum()

    def build_design_matrix(self):
        """Return the linear terms of the training set, in the steps and under the names that the report uses."""
        table, terms = self.training_set, {}
        for name, step in ODDS_RATIO_STEPS.items():
            terms[f"{name}, per {step} more"] = table[name].fillna(table[name].mean()) / step
        terms["satisfaction is blank (vs the average value)"] = table["satisfaction"].isna()
        for name in CATEGORICAL_COLUMNS:
            reference_level, *levels = table[name].value_counts().index
            terms |= {f"{name} is {level} (vs {reference_level})": table[name] == level for level in levels}
        return pd.DataFrame(terms).astype(float)

    @cached_property
    def all_odds_ratios(self):
        design_matrix = sm.add_constant(self.build_design_matrix())
        result = sm.Logit(self.training_set["label"].astype(int), design_matrix).fit(disp=False)
        bounds = np.exp(result.conf_int())
        columns = {"ratio": np.exp(result.params), "low": bounds[0], "high": bounds[1], "p": result.pvalues}
        return pd.DataFrame(columns).drop("const")

    @cached_property
    def linear_odds_ratios(self):
        """The odds ratios, without numeric columns that have a spline or an interaction term."""
        nonlinear = [column for shape in self.model.shapes for column in shape.columns if column in ODDS_RATIO_STEPS]
        return self.all_odds_ratios[~self.all_odds_ratios.index.str.startswith(tuple(nonlinear))]

    @cached_property
    def delong_interval(self):
        """DeLong's 95% interval for the test ROC AUC, on the logit scale, from all positive-negative pairs."""
        labels, risks = self.test_set["label"], self.test_set["risk"]
        is_concordant = np.greater.outer(risks[labels].to_numpy(), risks[~labels].to_numpy())
        auc = is_concordant.mean()
        variance = sum(is_concordant.mean(axis=axis).var() / is_concordant.shape[1 - axis] for axis in (0, 1))
        standard_error = np.sqrt(variance / (1 - 1 / len(labels)))
        margin = norm.ppf(0.975) * standard_error / (auc * (1 - auc))
        return expit(logit(auc) - margin), expit(logit(auc) + margin)

    def compute_contact_profit(self, save_rate, churn_probability):
        """Return the profit from contacting each test row, scaled to 1,000 customers."""
        value = self.test_set["monthly_charge"].clip(upper=self.training_set["monthly_charge"].max())
        return 1000 * (churn_probability * save_rate * value - 6)


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    return RenderedReport(Project.create_bare(tmp_path_factory.mktemp("report")).run(SAMPLE))


@pytest.fixture(scope="session")
def campaign_report(report, tmp_path_factory):
    project = report.project.copy(tmp_path_factory.mktemp("campaign") / "copy")
    return RenderedReport(project.set(CAMPAIGN_SETTINGS).run_stages("evaluate"))


@pytest.fixture(scope="session")
def reference(report):
    return ReferenceResults(report.project)


@pytest.fixture(scope="session")
def render_report():
    return RenderedReport


@pytest.fixture(scope="session")
def compute_reference():
    return ReferenceResults
