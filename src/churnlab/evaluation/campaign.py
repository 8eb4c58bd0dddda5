"""The decision threshold, and the profit of a retention campaign under the user's `campaign` params."""

from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from churnlab.core.config import CampaignParams, NonNegativeFloat
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import load_typed, read_json
from churnlab.data.outliers import find_inlier_range
from churnlab.data.ranking import Ranking
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array, RowBatch
from churnlab.evaluation.curves import select_curve_indices, take_from_origin, to_points
from churnlab.evaluation.explanation import CallListReach
from churnlab.evaluation.findings import Z95, CampaignEstimate, CampaignScenario
from churnlab.evaluation.metrics import HeldOutPredictions
from churnlab.evaluation.plot_data import ProfitPoint

NO_POSITIVES_THRESHOLD = 1.0  # flags no customer
PROFIT_BASE_CUSTOMERS = 1000  # profit is quoted per this many customers, to be independent of the test set's size
# Heuristic sensitivity analysis of the save rate, which is the least certain of the assumptions.
PESSIMISTIC_FACTOR, OPTIMISTIC_FACTOR = 0.5, 1.5

DEFAULT_LIST_SHARE = 0.2  # of the customers: the top quintile, by convention
LIST_SHARES = 0.05, 0.1, DEFAULT_LIST_SHARE, 0.3, 0.5  # the call list sizes that the report compares

Probability = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class FailedCheck:
    """A failed check that makes the model's probabilities unreliable. Scoring repeats it as a warning."""

    code: str
    problem: str

    def describe(self) -> str:
        """Return the text of the warning."""
        return f"the model failed the check [{self.code}], so its probabilities may be unreliable. {self.problem}"


@dataclass(frozen=True)
class Decision:
    """The content of `models/decision.json`: how probabilities become predictions and expected gains."""

    threshold: Probability = 0.5
    contact_cost: NonNegativeFloat | None = None
    save_rate: Probability | None = None
    customer_value: NonNegativeFloat | str | None = None  # an amount, or the column that holds it
    typical_value: FiniteFloat | None = None  # imputed for missing values of that column
    largest_value: FiniteFloat | None = None  # that column's values are capped at this
    holdout_seed: int = 0
    failed_checks: list[FailedCheck] = field(default_factory=list)
    format: Literal[1] = 1

    @staticmethod
    def load(path: Path) -> Decision:
        """Read and validate a decision.json file."""
        content = read_json(path)
        if not isinstance(content, dict) or "threshold" not in content:
            raise ChurnlabError(
                f"{path} is damaged: expected a JSON object with the key `threshold`. Run `dvc repro` to rewrite it.",
                code="damaged-file",
            )
        return load_typed(path, Decision)

    @property
    def has_economics(self) -> bool:
        """Whether the contact cost, the save rate and the customer value are all set."""
        return None not in (self.contact_cost, self.save_rate, self.customer_value)

    @property
    def value_columns(self) -> list[str]:
        """The columns that `compute_gain` reads."""
        return [self.customer_value] if self.has_economics and isinstance(self.customer_value, str) else []

    def compute_gain(self, churn: Array, batch: RowBatch, save_rate_factor: float = 1.0) -> Array:
        """Return the gain from contacting each row: churn × customer value × save rate − contact cost.

        `churn` has shape (rows,). Probabilities give the expected gain, and labels the realised gain.
        """
        assert self.contact_cost is not None
        return churn * self.get_customer_values(batch) * self.scale_save_rate(save_rate_factor) - self.contact_cost

    def scale_save_rate(self, factor: float) -> float:
        """Return the save rate times `factor`, capped at 1."""
        assert self.save_rate is not None
        return min(1.0, factor * self.save_rate)

    def get_customer_values(self, batch: RowBatch) -> Array | float:
        """Return the constant customer value, or each row's value after imputation and capping."""
        assert self.customer_value is not None
        if not isinstance(self.customer_value, str):
            return self.customer_value
        values = np.nan_to_num(batch.get_numeric(self.customer_value), nan=self.typical_value or 0)
        if self.largest_value is None:
            return values
        return np.minimum(values, self.largest_value)


def fit_decision(out_of_fold: HeldOutPredictions, threshold: float | str, campaign: CampaignParams) -> Decision:
    """Return the decision rule, with its threshold tuned on `out_of_fold`.

    `threshold` is a fixed number, or the objective to maximise: "f1", "profit", or "auto", which is profit if
    `campaign` is complete and F1 otherwise.
    """
    decision = Decision(
        threshold=NO_POSITIVES_THRESHOLD,
        contact_cost=campaign.contact_cost,
        save_rate=campaign.save_rate,
        customer_value=campaign.customer_value,
        holdout_seed=campaign.holdout_seed,
    )
    if isinstance(campaign.customer_value, str):
        values = out_of_fold.batch.get_numeric(campaign.customer_value)
        min_value, max_value = find_inlier_range(values)
        present_count = np.count_nonzero(~np.isnan(values))
        winsorized_mean = float(np.nansum(np.clip(values, min_value, max_value)) / max(present_count, 1))
        decision = replace(decision, typical_value=winsorized_mean, largest_value=max_value)
    if isinstance(threshold, float):
        return replace(decision, threshold=threshold)

    ranking = out_of_fold.ranking
    if threshold == "f1" or not decision.has_economics:
        objective = ranking.positive_counts / (ranking.row_counts + ranking.positive_counts[-1])  # F1 / 2
    else:
        objective = ranking.accumulate(decision.compute_gain(out_of_fold.label, out_of_fold.batch))
    if objective.max() > 0:
        return replace(decision, threshold=float(ranking.thresholds[objective.argmax()]))
    return decision


def evaluate_planned_list(test: HeldOutPredictions, decision: Decision) -> CallListReach:
    """Return the size and recall of the recommended call list.

    The list holds the rows with a positive expected gain or, without campaign economics, those above the threshold.
    Where most customers churn, the threshold flags nearly all of them, which is no usable list. If it flags none or
    over half, the list is the riskiest DEFAULT_LIST_SHARE.
    """
    if decision.has_economics:
        is_contacted = decision.compute_gain(test.probability, test.batch) > 0
        return CallListReach(float(is_contacted.mean()), float(test.label[is_contacted].sum() / test.label.sum()))
    flagged_count = int(np.count_nonzero(test.probability >= decision.threshold))
    is_usable = 0 < flagged_count <= LIST_SHARES[-1] * test.batch.size
    return _evaluate_top_k(test, flagged_count if is_usable else ceil(DEFAULT_LIST_SHARE * test.batch.size))


def evaluate_candidate_lists(test: HeldOutPredictions) -> list[CallListReach]:
    """Return the recall at each of LIST_SHARES whose list has at least MIN_GROUP_SIZE rows."""
    list_sizes = (round(share * test.batch.size) for share in LIST_SHARES)
    return [_evaluate_top_k(test, list_size) for list_size in list_sizes if list_size >= MIN_GROUP_SIZE]


def _evaluate_top_k(test: HeldOutPredictions, k: int) -> CallListReach:
    """Return the recall of the `k` riskiest rows, interpolated linearly within tied probabilities."""
    row_counts, churner_counts = np.append(0, test.ranking.row_counts), np.append(0, test.ranking.positive_counts)
    return CallListReach(k / test.batch.size, float(np.interp(k, row_counts, churner_counts) / churner_counts[-1]))


def estimate_campaign(test: HeldOutPredictions, decision: Decision) -> CampaignEstimate | None:
    """Return the profit realised by contacting the test rows with a positive expected gain, at three save rates.

    The result is None without campaign economics.
    """
    if not decision.has_economics:
        return None
    assert decision.contact_cost is not None
    assert decision.customer_value is not None
    expected_gains = decision.compute_gain(test.probability, test.batch)
    is_contacted = expected_gains > 0
    ranking = Ranking(test.label, expected_gains)
    indices = select_curve_indices(ranking)
    contacted_shares = take_from_origin(ranking.row_counts, indices) / test.batch.size

    def estimate_scenario(save_rate_factor: float) -> CampaignScenario:
        realized_gains = PROFIT_BASE_CUSTOMERS * decision.compute_gain(test.label, test.batch, save_rate_factor)
        cumulative_profits = take_from_origin(ranking.accumulate(realized_gains), indices) / test.batch.size
        campaign_gains = realized_gains * is_contacted
        profit = float(campaign_gains.mean())
        margin = Z95 * test.compute_standard_error(campaign_gains)
        return CampaignScenario(
            save_rate=decision.scale_save_rate(save_rate_factor),
            profit_per_1000=profit,
            low=profit - margin,
            high=profit + margin,
            contacting_everyone=float(cumulative_profits[-1]),
            curve=to_points(ProfitPoint, contacted_shares, cumulative_profits),
        )

    return CampaignEstimate(
        contact_cost=decision.contact_cost,
        customer_value=decision.customer_value,
        pessimistic=estimate_scenario(PESSIMISTIC_FACTOR),
        planned=estimate_scenario(1.0),
        optimistic=estimate_scenario(OPTIMISTIC_FACTOR),
    )
