"""Diagnostic checks of a trained model.

To add a check, write a function from a CheckContext to a CheckOutcome and add a Check to CHECKS, at the end of this
module. The terminal, checks.csv, the report, its verdict and the warnings of `churnlab score` all follow from that.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from churnlab.core.text import format_list, pluralize
from churnlab.data.row_batch import MIN_GROUP_SIZE, sample_indices
from churnlab.data.timeline import Timeline
from churnlab.evaluation.conditions import find_roundest_number, list_equality_conditions, make_numeric_condition
from churnlab.evaluation.explanation import ChurnCount, DriverImportance
from churnlab.evaluation.findings import (
    Z95,
    CheckResult,
    CheckSeverity,
    CheckStatus,
    ClassificationMetrics,
    HistorySummary,
    Interval,
)
from churnlab.evaluation.influence import OUTLIER_Z, find_continuous_terms, find_influenced_terms
from churnlab.evaluation.metrics import (
    STRICT_Z,
    Z_ONE_SIDED_95,
    HeldOutPredictions,
    compute_wilson_interval,
    is_within_tolerance,
)
from churnlab.evaluation.odds_ratios import MAX_VARIANCE_INFLATION, compute_variance_inflation
from churnlab.evaluation.segment_counting import SegmentCounter
from churnlab.model.inference import UnpenalizedFit
from churnlab.model.loss import compute_log_losses, sigmoid
from churnlab.model.model import Model
from churnlab.model.newton import fit_matrix
from churnlab.model.rules import Condition, Rule
from churnlab.preprocessing.encoders import FeatureEncoder, NumericEncoder

NEARLY_PERFECT_AUC = 0.97  # heuristic: churn models without leakage seldom reach it
SUSPECT_IMPORTANCE_SHARE = 0.75  # heuristic: the leading drivers that add up to this are named as possible leaks
MAX_LEAKAGE_SUSPECTS = 4  # named in a message; heuristic
DOMINANT_SHARE = 0.95  # of the squared importance: the other drivers' norm is then under a quarter of the first's
MIN_DOMINANT_AUC = 0.8  # heuristic: a dominant column with a lower AUC is simply the only useful one
MIN_DRIVERS_FOR_DOMINANCE = 3  # heuristic: among one or two drivers, a dominant one is expected

# The chi-squared quantile for p = 0.005 at two degrees of freedom. It is strict so that a sound model seldom fails
# any of the checks.
CALIBRATION_CRITICAL_VALUE = 10.6
# Relative to the minority class's rate. Heuristic: on a large table, a test alone would flag negligible errors.
CALIBRATION_TOLERANCE = 0.08
RECALIBRATION_C = 1e6  # almost no regularisation, yet the fit stays finite if the predictions separate the classes
RECALIBRATION_SOLVER_TOLERANCE = 1e-3  # enough for an error that is quoted to 0.1 percentage points
MAX_RECALIBRATION_ROWS = 50_000  # of the test set; heuristic, enough to detect an error above CALIBRATION_TOLERANCE
AUC_DROP_TOLERANCE = 0.03  # heuristic: a smaller drop is ignored even if it is significant
OPTIMISM_TOLERANCE = 0.15  # relative to the held-out loss; heuristic, as every fit has a lower training loss
MIN_EVENTS_PER_TERM = 10  # the conventional events-per-variable rule for logistic regression
MAX_NARROW_FEATURE_TERMS = 2  # a numeric term and its missing indicator; dropping such a column saves little

# Limits on the length of a message. Further items are only counted.
MAX_EXAMPLES = 3
MAX_LISTED_COLUMNS = 12
MAX_SUGGESTED_EXCLUSIONS = 3

LEAKAGE_REMEDY = "If one was filled in or changed after a customer left, add it to features.exclude in params.yaml."


@dataclass(frozen=True)
class Passed:
    """The check applies and detected no problem."""


@dataclass(frozen=True)
class Failed:
    """The check detected a problem."""

    problem: str
    remedy: str
    columns: Sequence[str] = ()
    summary: str | None = None  # a non-technical sentence for the report's verdict; the default is `problem`


@dataclass(frozen=True)
class NotApplicable:
    """The check has nothing to examine."""

    reason: str


type CheckOutcome = Passed | Failed | NotApplicable


@dataclass(frozen=True)
class CheckContext:
    """The inputs of every check."""

    model: Model
    features: Sequence[FeatureEncoder]  # before pruning
    out_of_fold: HeldOutPredictions
    cv_metrics: ClassificationMetrics
    test: HeldOutPredictions
    test_auc_interval: Interval
    training_loss: float  # of the final model, on the rows of `out_of_fold`
    minority_class_size: int  # in the training set
    inference: UnpenalizedFit
    importance: list[DriverImportance]
    history: HistorySummary | None
    derived_features: Sequence[str]  # built from dates and event logs, so they cannot be excluded individually
    counter: SegmentCounter

    @cached_property
    def term_columns(self) -> list[str]:
        """The column of each term of `features`."""
        return [feature.name for feature in self.features for _ in feature.terms]

    @cached_property
    def has_signal(self) -> bool:
        """Whether the out-of-fold log loss is below the base rate's, by a one-sided paired test at 5%."""
        predictions = self.out_of_fold
        gains = predictions.compute_baseline_losses(float(predictions.label.mean())) - predictions.losses
        return bool(gains.mean() > Z_ONE_SIDED_95 * predictions.compute_standard_error(gains))

    def get_columns(self, term_indices: Iterable[int]) -> list[str]:
        """Return the distinct columns of `term_indices`, which index the terms of `features`."""
        return list(dict.fromkeys(self.term_columns[index] for index in term_indices))

    def are_derived(self, columns: Iterable[str]) -> bool:
        """Return whether churnlab built all of `columns`."""
        return all(column in self.derived_features for column in columns)


@dataclass(frozen=True)
class Check:
    """The definition of a check."""

    code: str  # the stable identifier in the terminal, checks.csv and the docs
    title: str  # for the report; it states what holds when the check passes
    severity: CheckSeverity
    function: Callable[[CheckContext], CheckOutcome]

    def run(self, context: CheckContext) -> CheckResult:
        """Return the function's outcome, with the code, title and severity."""
        result = CheckResult(self.code, self.title, self.severity, CheckStatus.PASSED)
        match self.function(context):
            case Passed():
                return result
            case NotApplicable(reason):
                return replace(result, status=CheckStatus.NOT_APPLICABLE, problem=reason)
            case Failed(problem, remedy, columns, summary):
                return replace(
                    result,
                    status=CheckStatus.FAILED,
                    problem=problem,
                    columns=format_list(columns, MAX_LISTED_COLUMNS),
                    remedy=remedy,
                    summary=summary or problem,
                )


def run_checks(context: CheckContext) -> list[CheckResult]:
    """Return the result of every check, in the order of CHECKS."""
    return [check.run(context) for check in CHECKS]


def check_convergence(context: CheckContext) -> CheckOutcome:
    """Fail if the solver stopped before reaching the optimum."""
    if context.model.converged:
        return Passed()
    solver = context.model.solver
    if solver == "gd":
        remedy = "In params.yaml, raise train.epochs, adjust train.learning_rate, or set train.solver to newton."
    elif solver == "newton":
        remedy = "In params.yaml, set train.C to auto or a smaller number."
    else:
        remedy = "In params.yaml, set train.solver to newton, or lower train.C."
    return Failed(
        f"The {solver} solver did not converge, so the coefficients are not the best fit.",
        remedy,
        summary="Its training stopped before it was finished.",
    )


def check_signal(context: CheckContext) -> CheckOutcome:
    """Fail if the model is not significantly better than the base rate."""
    if context.has_signal:
        return Passed()
    return Failed(
        "The model is not clearly better than giving every customer the average risk.",
        "Do not act on it yet. Add more customers or more telling columns, and leave train.C in params.yaml on auto.",
        summary="It does no better than giving every customer the average risk.",
    )


def check_nearly_perfect(context: CheckContext) -> CheckOutcome:
    """Fail if the AUC is so high that target leakage is likely."""
    auc = np.nanmax([context.cv_metrics.roc_auc, context.test.ranking.compute_roc_auc()])
    if auc < NEARLY_PERFECT_AUC or not context.has_signal:
        return Passed()
    preceding_shares = np.cumsum([0] + [driver.share for driver in context.importance])
    suspects = [
        driver.feature
        for driver, preceding_share in zip(context.importance, preceding_shares, strict=False)
        if preceding_share < SUSPECT_IMPORTANCE_SHARE
    ]
    if context.are_derived(suspects):
        remedy = "Make sure that the logs hold no event that only follows a decision to leave, such as giving notice."
    else:
        remedy = LEAKAGE_REMEDY
    columns = suspects[:MAX_LEAKAGE_SUSPECTS]
    column_list = format_list(columns, MAX_LISTED_COLUMNS)
    return Failed(
        f"The model is nearly perfect (ROC AUC {auc:.3f}), as happens when a column gives the answer away.",
        remedy,
        columns,
        summary=f"The result is nearly perfect, which is rare. It comes mostly from {column_list}.",
    )


def check_test_performance(context: CheckContext) -> CheckOutcome:
    """Fail if the test AUC is below the cross-validated AUC by both AUC_DROP_TOLERANCE and STRICT_Z standard errors."""
    test_auc, cv_auc = context.test.ranking.compute_roc_auc(), context.cv_metrics.roc_auc
    _, upper_bound = context.test_auc_interval
    # The comparison is negated because cv_auc may be NaN.
    if not cv_auc - test_auc > max(AUC_DROP_TOLERANCE, STRICT_Z / Z95 * (upper_bound - test_auc)):
        return Passed()
    return Failed(
        f"ROC AUC is {test_auc:.2f} on the test rows, against {cv_auc:.2f} in cross-validation.",
        "Go by the lower figure. If the test rows are the newest, the drivers have changed: train on recent rows.",
        summary="It did clearly worse in the final test than before it.",
    )


def check_current_risk(context: CheckContext) -> CheckOutcome:
    """Fail if the mean prediction for current customers is inconsistent with the recent churn rate."""
    if not context.history:
        return NotApplicable("The table has labels, so there are no customers of today to try the model on.")
    timeline, risk = context.history.timeline, context.history.risk_today
    rate = timeline.churn_rate
    low, high = compute_recent_rate_interval(timeline)
    if low <= risk <= high or is_within_tolerance(rate, risk):
        return Passed()
    return Failed(
        f"The model gives today's customers a mean risk of {risk:.1%}, but the recent rate is {rate:.1%}. "
        "Either a column holds what was not known at the time, or churn has changed.",
        "Add any column that changes after a customer joins to features.exclude in params.yaml. "
        "If there is none, use the risks only to rank.",
    )


def compute_recent_rate_interval(timeline: Timeline) -> Interval:
    """Return the Wilson interval of the recent churn rate.

    Snapshots less than a horizon apart observe the same churn events, so each snapshot's customers are weighted by
    min(days to the next snapshot / horizon, 1).
    """
    days = [snapshot.day for snapshot in timeline.recent_snapshots]
    weights = np.minimum(np.diff(days, append=np.inf) / timeline.horizon, 1)
    return compute_wilson_interval(
        timeline.churn_rate, float(weights @ [snapshot.customers for snapshot in timeline.recent_snapshots])
    )


def check_calibration(context: CheckContext) -> CheckOutcome:
    """Fail if the out-of-fold predictions or the test predictions are miscalibrated."""
    has_snapshots = bool(context.history)
    outcome = _check_recalibration(context.out_of_fold, "in cross-validation", has_snapshots)
    if isinstance(outcome, Failed):
        return outcome
    test = context.test.take(sample_indices(context.test.batch.size, MAX_RECALIBRATION_ROWS))
    return _check_recalibration(test, "on the test rows", has_snapshots)


def _check_recalibration(predictions: HeldOutPredictions, split_phrase: str, has_snapshots: bool) -> CheckOutcome:
    """Fail if logistic recalibration changes the probabilities both significantly and materially.

    It fits label ~ intercept + slope × log-odds, and applies a likelihood ratio test of intercept 0 and slope 1.
    """
    label, log_odds, probability = predictions.label, predictions.log_odds, predictions.probability
    solution = fit_matrix(log_odds[None], label, RECALIBRATION_C, tolerance=RECALIBRATION_SOLVER_TOLERANCE)
    intercept, slope = solution.coefficients
    recalibrated = intercept + slope * log_odds
    likelihood_ratio = 2 * (predictions.losses - compute_log_losses(recalibrated, label)).sum()
    design_effect = predictions.batch.compute_design_effect(label - probability)
    rate = label.mean()
    mean_error = np.abs(sigmoid(recalibrated) - probability).mean()
    is_insignificant = likelihood_ratio < CALIBRATION_CRITICAL_VALUE * design_effect
    is_negligible = mean_error < CALIBRATION_TOLERANCE * min(rate, 1 - rate)
    if is_insignificant or is_negligible:
        return Passed()
    bias = probability.mean() - rate
    if abs(bias) > mean_error / 2:  # most of the error has the same sign
        diagnosis = "too high" if bias > 0 else "too low"
    else:
        diagnosis = "too extreme" if slope < 1 else "too alike"
    retraining_hint = "" if has_snapshots else "train on recent rows, or "  # the user does not choose the snapshots
    return Failed(
        f"The predicted risks are {diagnosis}, by {100 * mean_error:.1f} points on average {split_phrase}.",
        "In params.yaml, set train.C to auto and train.solver to newton. If they are already, "
        f"churn may have changed over time: {retraining_hint}use the risks only to rank.",
    )


def check_dominant_column(context: CheckContext) -> CheckOutcome:
    """Fail if one driver has nearly all the importance of an accurate model, which suggests target leakage."""
    if len(context.importance) < MIN_DRIVERS_FOR_DOMINANCE:
        return NotApplicable(f"There are fewer than {MIN_DRIVERS_FOR_DOMINANCE} drivers to compare.")
    if not context.has_signal:
        return NotApplicable("The model has no signal for a column to carry.")
    # Compare squares, like shares of a variance, so that many noise columns do not add up to a competitor.
    squares = [driver.importance**2 for driver in context.importance]
    if squares[0] < DOMINANT_SHARE * sum(squares) or not context.cv_metrics.roc_auc > MIN_DOMINANT_AUC:
        return Passed()
    top_driver = context.importance[0]
    if top_driver.feature in context.derived_features:
        return NotApplicable("The leading column was built from what was known on each date, so it cannot leak.")
    columns = [top_driver.feature, *top_driver.overlaps]
    return Failed(
        f"One driver carries nearly the whole model: {top_driver.share:.0%} of the importance.",
        LEAKAGE_REMEDY,
        columns,
        summary=f"Nearly all of the result comes from {format_list(columns, MAX_LISTED_COLUMNS)}.",
    )


def check_overfitting(context: CheckContext) -> CheckOutcome:
    """Fail if the training loss is below the out-of-fold loss by more than OPTIMISM_TOLERANCE."""
    held_out_loss = float(context.out_of_fold.losses.mean())
    if held_out_loss - context.training_loss < OPTIMISM_TOLERANCE * held_out_loss:
        return Passed()
    return Failed(
        f"The model fits its training rows much better (log loss {context.training_loss:.3f}) than rows it has "
        f"not seen ({held_out_loss:.3f}).",
        "Trust only the held-out figures. Lower train.C or train.rules in params.yaml, or use fewer columns.",
    )


def check_events_per_term(context: CheckContext) -> CheckOutcome:
    """Fail if the minority class has fewer than MIN_EVENTS_PER_TERM training rows per term."""
    term_count = len(context.model.coefficients)
    if not term_count:
        return NotApplicable("The model has no terms.")
    if context.minority_class_size >= MIN_EVENTS_PER_TERM * term_count:
        return Passed()
    widest = sorted(context.model.features, key=lambda feature: -len(feature.terms))[:MAX_SUGGESTED_EXCLUSIONS]
    return Failed(
        f"The rarer outcome has {context.minority_class_size:,} training rows for {pluralize(term_count, 'term')}; "
        f"with under {MIN_EVENTS_PER_TERM} a term, single odds ratios are unsteady.",
        "Add customers, or use fewer columns through features.exclude or train.prune in params.yaml.",
        [feature.name for feature in widest if len(feature.terms) > MAX_NARROW_FEATURE_TERMS],
    )


def check_outliers(context: CheckContext) -> CheckOutcome:
    """Fail if a numeric column has an influential outlier."""
    positions = find_continuous_terms(context.features, context.inference)
    if not positions:
        return NotApplicable("No column is a number with more than two values.")
    columns = context.get_columns(find_influenced_terms(positions, context.inference))
    if not columns:
        return Passed()
    conditions = [
        _make_outlier_condition(context, feature)
        for feature in context.features
        if isinstance(feature, NumericEncoder) and feature.name in columns
    ]
    counts = context.counter.count([Rule([condition]) for condition in conditions])
    examples = [
        f"{pluralize(count.rows, 'row')} where {condition}" for condition, count in zip(conditions, counts, strict=True)
    ]
    if context.are_derived(columns):
        remedy = "Look in the records behind these columns for test accounts, repeated events or mistyped values."
    else:
        remedy = "Look for typing errors or codes such as 9999, and correct or clear them in the table."
    return Failed(f"Extreme values sway the estimates: {format_list(examples, MAX_EXAMPLES)}.", remedy, columns)


def _make_outlier_condition(context: CheckContext, feature: NumericEncoder) -> Condition:
    """Return a condition that selects the outliers by a round limit, since their values could identify customers."""
    values = context.inference.batch.get_numeric(feature.name)
    mean = np.nanmean(values)
    deviations = np.nan_to_num(values - mean)
    sign = np.sign(deviations[np.abs(deviations).argmax()])
    cutoff = OUTLIER_Z * deviations.std()
    distances = sign * deviations
    nearest_outlier = distances[distances > cutoff].min(initial=2 * cutoff)
    low, high = sorted([mean + sign * cutoff / 2, mean + sign * nearest_outlier])
    return make_numeric_condition(feature, ">" if sign > 0 else "≤", find_roundest_number(low, high))


def check_separation(context: CheckContext) -> CheckOutcome:
    """Fail on complete or quasi-complete separation, where a maximum likelihood estimate is infinite."""
    if not context.inference.retained_indices:
        return NotApplicable("No term varies among the training rows.")
    columns = context.get_columns(context.inference.separating_indices)
    if not columns:
        return Passed()
    batch = context.inference.batch
    features = [feature for feature in context.features if feature.name in columns]
    conditions = []
    for feature in features:
        for condition in list_equality_conditions(feature, batch):
            mask = condition.evaluate(batch)
            if batch.count_customers(mask) >= MIN_GROUP_SIZE and not batch.label[mask].std():
                conditions.append(condition)
    counts = dict(zip(conditions, context.counter.count([Rule([condition]) for condition in conditions]), strict=True))
    largest_first = sorted(counts, key=lambda condition: -counts[condition].rows)
    examples = [_describe_separation(condition, counts[condition]) for condition in largest_first]
    problem = "; ".join(examples[:MAX_EXAMPLES]) or "Together, some values tell exactly who left"
    if len(examples) > MAX_EXAMPLES:
        problem += f"; and {pluralize(len(examples) - MAX_EXAMPLES, 'more such value')}"
    if context.are_derived(columns):
        remedy = "These use only what was known on each date, so they do not leak."
    else:
        remedy = LEAKAGE_REMEDY
    return Failed(f"{problem}. Odds ratios there use Firth's correction, and are rough.", remedy, columns)


def _describe_separation(condition: Condition, count: ChurnCount) -> str:
    """Describe a value with one class in training. `count` includes the test rows, which may hold exceptions."""
    is_missing = condition.value in (None, "")
    subject = f"{count.rows:,} blanks in {condition.column}" if is_missing else f"{count.rows:,} rows where {condition}"
    exception_count = min(count.leavers, count.rows - count.leavers)
    exceptions = f" but {exception_count:,}" if exception_count else ""
    return f"{subject}, all{exceptions} {'leavers' if count.rate > 0.5 else 'stayers'}"


def check_collinearity(context: CheckContext) -> CheckOutcome:
    """Fail if a term's variance inflation factor exceeds MAX_VARIANCE_INFLATION.

    Only each driver's representative column takes part, since strongly correlated columns are one driver already.
    Derived features are skipped, since they are correlated by design.
    """
    inference = context.inference
    compared_columns = {driver.feature for driver in context.importance} - set(context.derived_features)
    positions = [
        position
        for position, index in enumerate(inference.retained_indices)
        if context.term_columns[index] in compared_columns
    ]
    if len(positions) < 2:
        return NotApplicable("The table's own drivers have fewer than two terms to compare.")
    factors = compute_variance_inflation(inference.terms[positions])
    inflated_terms = [
        inference.retained_indices[positions[index]]
        for index in np.argsort(-factors)
        if factors[index] > MAX_VARIANCE_INFLATION
    ]
    if not inflated_terms:
        return Passed()
    return Failed(
        f"Some columns nearly follow from several others (variance inflation up to {factors.max():,.0f}). "
        "Predictions are unharmed, but their separate effects cannot be told apart.",
        "Add a total, or one of its parts, to features.exclude in params.yaml.",
        context.get_columns(inflated_terms),
    )


# Results are shown in this order, so the most serious checks come first.
CHECKS = [
    Check("not-converged", "Training finished", CheckSeverity.UNUSABLE, check_convergence),
    Check("no-signal", "Better than the average", CheckSeverity.UNINFORMATIVE, check_signal),
    Check("nearly-perfect", "Not too good to be true", CheckSeverity.SUSPECTED_LEAKAGE, check_nearly_perfect),
    Check("worse-on-test", "As good in the final test", CheckSeverity.DEGRADED, check_test_performance),
    Check("implausible-risk", "Today's risks match the recent rate", CheckSeverity.DEGRADED, check_current_risk),
    Check("miscalibration", "Risks match what happened", CheckSeverity.MISCALIBRATED, check_calibration),
    Check("dominant-column", "No one column decides", CheckSeverity.SUSPECTED_LEAKAGE, check_dominant_column),
    Check("overfitting", "Not learnt by heart", CheckSeverity.WARNING, check_overfitting),
    Check("few-churners", "Enough leavers", CheckSeverity.INFO, check_events_per_term),
    Check("outliers", "No extreme value decides", CheckSeverity.INFO, check_outliers),
    Check("separation", "No value with only one outcome", CheckSeverity.INFO, check_separation),
    Check("collinearity", "No column follows from others", CheckSeverity.INFO, check_collinearity),
]
