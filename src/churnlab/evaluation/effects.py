"""Model inspection: the effect of each driver on the predicted risk, with the other drivers held fixed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from churnlab.data.row_batch import Array, RowBatch, sample_indices
from churnlab.evaluation.binning import FeatureBin, compute_bins
from churnlab.evaluation.explanation import BinEffect
from churnlab.model.loss import sigmoid
from churnlab.model.model import Model
from churnlab.preprocessing.encoders import prepare_batch

MAX_EFFECT_CURVE_ROWS = 2_000  # a time budget: each row is scored again for every bin


@dataclass(frozen=True)
class ModelInspector:
    """The final model on a sample of its training rows, with cached intermediate results."""

    model: Model
    batch: RowBatch

    @cached_property
    def contributions(self) -> dict[str, Array]:
        """Each driver's contribution to the log-odds, of shape (rows,)."""
        return dict(zip(self.model.drivers, self.model.compute_driver_contributions(self.batch), strict=True))

    @cached_property
    def log_odds(self) -> Array:
        return self.model.predict_log_odds(self.batch)

    @cached_property
    def bins(self) -> dict[str, list[FeatureBin]]:
        return {feature.name: compute_bins(feature, self.batch) for feature in self.model.features}

    @cached_property
    def _prepared_batch(self) -> RowBatch:
        return prepare_batch(self.model.features, self.batch)

    @cached_property
    def _curve_indices(self) -> Array:
        return sample_indices(self.batch.size, MAX_EFFECT_CURVE_ROWS)

    def get_label(self, column: str) -> str:
        """Return the display name of `column`."""
        return self.model.get_feature(column).label

    def compute_swap_effect(self, driver: str, donor_indices: Array) -> Array:
        """Return the change in log-odds when row i takes the driver's values from row `donor_indices[i]`.

        `donor_indices` and the result have shape (rows,).
        """
        parts = self.model.components_by_driver[driver]
        original = self._prepared_batch.select(column for encoder, _ in parts for column in encoder.columns)
        swapped = original.with_columns(
            {column: original.columns[column][donor_indices] for column in self.model.drivers[driver]}
        )
        changes = [
            encoder.compute_effect(swapped, coefficients) - encoder.compute_effect(original, coefficients)
            for encoder, coefficients in parts
        ]
        return np.sum(changes, axis=0)

    def compute_effect_curve(self, driver: str, column: str) -> list[float]:
        """Return, for each bin of the driver's `column`, the mean risk if every row were in that bin.

        This uses accumulated local effects (ALE): each bin is compared on its rows with a reference bin, which is the
        previous interval, or the largest bin of a categorical column. Partial dependence would evaluate interaction
        terms on combinations that never occur, such as a country with a balance that none of its customers has.
        """
        bins = self.bins[column]
        bin_rows = [np.flatnonzero(bin_.rule.evaluate(self.batch)) for bin_ in bins]
        interval_count = sum(bool(bin_.bounds) for bin_ in bins)  # intervals precede the bin of missing values
        baseline = 0 if interval_count else max(range(len(bins)), key=lambda index: len(bin_rows[index]), default=0)
        references = [index - 1 if 0 < index < interval_count else baseline for index in range(len(bins))]

        donor_indices, random = np.arange(self.batch.size), np.random.default_rng(0)
        for row_indices, reference in zip(bin_rows, references, strict=True):
            donor_indices[row_indices] = np.resize(random.permutation(bin_rows[reference]), len(row_indices))
        changes = self.compute_swap_effect(driver, donor_indices)

        effects, baseline_log_odds = np.zeros(len(bins)), self.log_odds.copy()
        for index, (row_indices, reference) in enumerate(zip(bin_rows, references, strict=True)):
            effects[index] = 0 if index == baseline else effects[reference] - changes[row_indices].mean()
            baseline_log_odds[row_indices] -= effects[index]
        return sigmoid(baseline_log_odds[self._curve_indices] + effects[:, None]).mean(axis=1).tolist()


def compute_bin_effects(inspector: ModelInspector) -> list[BinEffect]:
    """Return the effect curve of every column. A column in a correlated cluster shows the whole cluster's effect."""
    return [
        BinEffect(column, bin_.typical_value, risk, bin_.name)
        for driver, columns in inspector.model.drivers.items()
        for column in columns
        for bin_, risk in zip(inspector.bins[column], inspector.compute_effect_curve(driver, column), strict=True)
    ]
