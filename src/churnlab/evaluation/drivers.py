"""Churn drivers: each one's observed churn rate by bin, compared with the model's effect curve.

A driver is a column, or a cluster of strongly correlated columns under the name of its representative.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from math import sqrt
from statistics import fmean
from typing import NamedTuple

import numpy as np

from churnlab.data.row_batch import MIN_GROUP_SIZE
from churnlab.evaluation.binning import (
    MIN_BIN_SHARE,
    MIN_ROWS_FOR_RATE,
    OTHER_LEVELS_NAME,
    FeatureBin,
    format_merged_name,
)
from churnlab.evaluation.effects import ModelInspector
from churnlab.evaluation.explanation import (
    BinRange,
    ChurnCount,
    Driver,
    DriverBin,
    DriverImportance,
    EffectDiscrepancy,
    HeatMap,
)
from churnlab.evaluation.metrics import (
    compute_wilson_interval,
    have_similar_rates,
    is_rate_different,
    is_within_tolerance,
)
from churnlab.evaluation.segment_counting import SegmentCounter
from churnlab.model.loss import logit, sigmoid
from churnlab.model.rules import Rule

# Limits on the report's length. importance.csv lists every driver.
MAX_DRIVERS = 8
MAX_HEAT_MAPS = 4
TOP_DRIVER_COUNT = 3  # these keep their rank; after them, drivers with a strong effect on few rows come first

# Heuristic. A range whose odds ratio against the average is significantly above this is exempt from MIN_BIN_SHARE.
STRONG_ODDS_RATIO = 3
MAX_CONCENTRATED_SHARE = 0.1  # of the rows; heuristic: a strong effect on fewer has a low permutation importance
MIN_REVERSAL_LOG_ODDS = 0.05  # heuristic: an effect curve that opposes the observed rates by less looks flat
MIN_CONFOUNDER_SHARE = 0.4  # of a discrepancy; heuristic: another driver that explains less is not named


class _MergedBins(NamedTuple):
    """A range, and the indices of the bins that it merges."""

    range: BinRange
    indices: list[int]


def describe_drivers(
    inspector: ModelInspector, importance: Sequence[DriverImportance], counter: SegmentCounter
) -> dict[str, Driver]:
    """Return the drivers that improve the held-out likelihood, keyed by column, in the report's order."""
    bins = inspector.bins
    names = [driver.feature for driver in importance if driver.helps and len(bins[driver.feature]) > 1]
    all_counts = iter(counter.count([bin_.rule for name in names for bin_ in bins[name]]))
    total = counter.total
    drivers = {}
    for name in names:
        counts = list(islice(all_counts, len(bins[name])))
        if driver := _describe_driver(inspector, name, counts, total, driver_names=names):
            drivers[name] = driver
    order = list(drivers)
    order[TOP_DRIVER_COUNT:] = sorted(order[TOP_DRIVER_COUNT:], key=lambda name: not drivers[name].is_concentrated)
    return {name: drivers[name] for name in order[:MAX_DRIVERS]}


def _describe_driver(
    inspector: ModelInspector, name: str, counts: list[ChurnCount], total: ChurnCount, driver_names: list[str]
) -> Driver | None:
    """Return the description of a driver, or None if it does not have two ranges to compare."""
    bins = inspector.bins[name]
    driver_bins = [
        DriverBin(count.rows, count.leavers, bin_.name, risk)
        for bin_, count, risk in zip(bins, counts, inspector.compute_effect_curve(name, name), strict=True)
    ]
    extremes = _find_extreme_ranges(bins, counts, total)
    if not extremes:
        return None
    high, low = extremes
    high_risk, low_risk = (fmean(driver_bins[index].risk for index in merged.indices) for merged in extremes)
    is_reversed = logit(low_risk) - logit(high_risk) > MIN_REVERSAL_LOG_ODDS
    reversed_indices = high.indices + low.indices if is_reversed else []
    return Driver(
        name=inspector.get_label(name),
        overlaps=inspector.model.drivers[name][1:],
        is_ordered=sum(bool(bin_.bounds) for bin_ in bins) > 2,
        bins=driver_bins,
        riskiest=high.range,
        safest=low.range,
        is_concentrated=_has_strong_effect(high.range, total) and high.range.rows < MAX_CONCENTRATED_SHARE * total.rows,
        is_flat=is_within_tolerance(high.range.rate, low.range.rate),
        discrepancy=_find_discrepancy(inspector, name, driver_bins, driver_names, reversed_indices),
    )


def _find_extreme_ranges(
    bins: list[FeatureBin], counts: list[ChurnCount], total: ChurnCount
) -> tuple[_MergedBins, _MergedBins] | None:
    """Return the ranges with the highest and the lowest churn rate, or None if either is too small to quote."""
    *descending, lowest = sorted(range(len(counts)), key=lambda index: -counts[index].rate)
    high = max(_iter_ranges(descending, bins, counts, total), key=lambda merged: merged.range.rate, default=None)
    if not high:
        return None
    ascending = [lowest, *(index for index in reversed(descending) if index not in high.indices)]
    low = min(_iter_ranges(ascending, bins, counts, total), key=lambda merged: merged.range.rate, default=None)
    if not low:
        return None

    def has_other_levels(merged: _MergedBins) -> bool:
        return any(bins[index].name == OTHER_LEVELS_NAME for index in merged.indices)

    def get_complement(merged: _MergedBins) -> _MergedBins:
        complement = BinRange(total.rows - merged.range.rows, total.leavers - merged.range.leavers, "anything else")
        return _MergedBins(complement, [index for index in range(len(counts)) if index not in merged.indices])

    # A sentence has no chart that shows which levels are the other ones, so it quotes the complement instead.
    return (
        get_complement(low) if has_other_levels(high) else high,
        get_complement(high) if has_other_levels(low) else low,
    )


def _iter_ranges(
    order: list[int], bins: list[FeatureBin], counts: list[ChurnCount], total: ChurnCount
) -> Iterator[_MergedBins]:
    """Yield a range grown from each bin index in `order`, merging further bins in that order until it is large enough.

    A range also absorbs bins whose rate does not differ significantly from its rate. A numeric range is contiguous.
    """
    is_numeric = any(bin_.bounds for bin_ in bins)
    for start in order:
        indices = [start]
        while True:
            merged = _merge_bins(indices, bins, counts)
            is_large_enough = merged.rows >= MIN_BIN_SHARE * total.rows or _has_strong_effect(merged, total)
            candidates = [index for index in order if index not in indices]
            if is_numeric:
                adjacent = (min(indices) - 1, max(indices) + 1) if bins[start].bounds else ()
                candidates = [index for index in candidates if index in adjacent and bins[index].bounds]
            if not candidates or (is_large_enough and not have_similar_rates(merged, counts[candidates[0]])):
                break
            indices.append(candidates[0])
        if is_large_enough:
            yield _MergedBins(merged, indices)


def _has_strong_effect(count: ChurnCount, total: ChurnCount) -> bool:
    """Return whether the lower confidence bound of the rate has an odds ratio above STRONG_ODDS_RATIO."""
    lower_bound, _ = compute_wilson_interval(count.rate, count.rows)
    log_odds_ratio = logit(lower_bound) - logit(total.rate)
    return count.leavers >= MIN_ROWS_FOR_RATE and bool(log_odds_ratio > np.log(STRONG_ODDS_RATIO))


def _merge_bins(indices: list[int], bins: list[FeatureBin], counts: list[ChurnCount]) -> BinRange:
    row_count = sum(counts[index].rows for index in indices)
    churner_count = sum(counts[index].leavers for index in indices)
    return BinRange(row_count, churner_count, format_merged_name([bins[index] for index in sorted(indices)]))


def _find_discrepancy(
    inspector: ModelInspector, name: str, bins: list[DriverBin], driver_names: list[str], reversed_indices: list[int]
) -> EffectDiscrepancy | None:
    """Return the bin whose observed rate is furthest from the effect curve and the cause, or None if they agree.

    `reversed_indices` holds the bins of the riskiest and safest ranges if the curve orders those the other way round
    (Simpson's paradox), and is empty otherwise.
    """
    is_reversed = bool(reversed_indices)
    candidates = reversed_indices or [
        index for index, bin_ in enumerate(bins) if is_rate_different(bin_.rate, bin_.risk, bin_.rows)
    ]
    if not candidates:
        return None
    index = max(candidates, key=lambda index: abs(bins[index].rate - bins[index].risk) * sqrt(bins[index].rows))
    bin_, mask = bins[index], inspector.bins[name][index].rule.evaluate(inspector.batch)
    predicted = sigmoid(inspector.log_odds[mask]).mean()
    if abs(predicted - bin_.rate) > abs(predicted - bin_.risk):
        return EffectDiscrepancy(bin_, is_misfit=True, explained_by=None, is_reversed=is_reversed)

    # The model predicts the observed rate, so other drivers confound this one.
    sign = np.sign(bin_.rate - bin_.risk)
    shifts = {
        other: sign * (contribution[mask].mean() - contribution.mean())
        for other, contribution in inspector.contributions.items()
        if other != name
    }
    confounder = max((other for other in driver_names if other != name), key=shifts.__getitem__, default=None)
    explained_by = None
    if confounder and shifts[confounder] > MIN_CONFOUNDER_SHARE * max(sum(shifts.values()), 0):
        explained_by = inspector.get_label(confounder)
    return EffectDiscrepancy(bin_, is_misfit=False, explained_by=explained_by, is_reversed=is_reversed)


def build_heat_maps(
    inspector: ModelInspector,
    driver_names: Sequence[str],
    term_columns: Iterable[Sequence[str]],
    counter: SegmentCounter,
) -> list[HeatMap]:
    """Return a heat map of observed churn rates for each interaction between two of `driver_names`.

    `term_columns` holds the columns of each spline or interaction term, strongest first.
    """
    driver_by_column = {column: name for name in driver_names for column in inspector.model.drivers[name]}
    term_drivers = [
        sorted({driver_by_column[column] for column in columns if column in driver_by_column}, key=driver_names.index)
        for columns in term_columns
    ]
    pairs = list(dict.fromkeys(tuple(names) for names in term_drivers if len(names) == 2))[:MAX_HEAT_MAPS]
    grids = [list(product(*(inspector.bins[name] for name in pair))) for pair in pairs]
    cells = [cell for grid in grids for cell in grid]
    counts = dict(zip(cells, counter.count([_make_cell_rule(*cell) for cell in cells]), strict=True))
    return [
        _build_heat_map(inspector, pair, {cell: counts[cell] for cell in grid}, counter.dataset.row_count)
        for pair, grid in zip(pairs, grids, strict=True)
    ]


def _make_cell_rule(y_bin: FeatureBin, x_bin: FeatureBin) -> Rule:
    return Rule(y_bin.rule.conditions + x_bin.rule.conditions)


def _build_heat_map(
    inspector: ModelInspector, pair: Sequence[str], counts: dict[tuple[FeatureBin, ...], ChurnCount], total_rows: int
) -> HeatMap:
    def get_rate(y_bin: FeatureBin, x_bin: FeatureBin) -> float | None:
        count = counts[y_bin, x_bin]
        customer_count = inspector.batch.count_customers(_make_cell_rule(y_bin, x_bin).evaluate(inspector.batch))
        return count.rate if count.rows >= MIN_ROWS_FOR_RATE and customer_count >= MIN_GROUP_SIZE else None

    y_label, x_label = map(inspector.get_label, pair)
    y_bins, x_bins = (inspector.bins[name] for name in pair)
    large_cells = [
        BinRange(count.rows, count.leavers, f"{y_label} is {y_bin.name} and {x_label} is {x_bin.name}")
        for (y_bin, x_bin), count in counts.items()
        if count.rows >= MIN_BIN_SHARE * total_rows and OTHER_LEVELS_NAME not in (y_bin.name, x_bin.name)
    ]
    large_cells.sort(key=lambda cell: cell.rate)
    return HeatMap(
        names=[y_label, x_label],
        bin_names=[[bin_.short_name for bin_ in bins] for bins in (y_bins, x_bins)],
        rates=[[get_rate(y_bin, x_bin) for x_bin in x_bins] for y_bin in y_bins],
        extremes=[large_cells[-1], large_cells[0]] if len(large_cells) > 1 else [],
    )
