"""Candidates for the term search: spline terms, pairwise interactions, and step functions of one or two columns.

Step functions capture the discontinuities that a smooth basis misses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb, log

import numpy as np

from churnlab.data.row_batch import MIN_GROUP_SIZE, Array, RowBatch
from churnlab.model.basis_functions import Basis, BasisFactory, NumericBasisFactory
from churnlab.model.evidence import CandidateScorer

# Complexity penalties are heuristic log prior odds against a candidate. A multiplicity correction is added to each.
SPLINE_COMPLEXITY_PENALTY = 1.0
INTERACTION_COMPLEXITY_PENALTY = 1.5
STEP_COMPLEXITY_PENALTY = 2.0
STEP_INTERACTION_COMPLEXITY_PENALTY = 6.0  # the highest, as such a candidate is also the best of thousands of splits

MAX_SCORED_PAIRS = 12  # heuristic, per round: the evidence costs far more than the screening that ranks the pairs
SCREENING_COMPONENTS = 3  # principal components per column: roughly a linear, a quadratic and a cubic trend
MIN_STEP_DISTINCT_VALUES = 4  # with fewer, a spline already represents any function of the column
MIN_SPLIT_ROWS = 10  # heuristic: the minimum on either side of a step function
CUSTOMER_CHECK_MAX_ROWS = 500  # heuristic: more rows are assumed to span MIN_GROUP_SIZE customers, without counting

type ColumnPair = tuple[BasisFactory, BasisFactory]


@dataclass(frozen=True, eq=False)
class TermCandidate:
    """A group of terms: the basis of one column, or the tensor product of the bases of two columns."""

    bases: tuple[Basis, ...]
    complexity_penalty: float  # the gain in log evidence that it must exceed

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(basis.axis.column for basis in self.bases)

    def evaluate_functions(self) -> Array:
        """Return the basis functions at the rows of the search, of shape (n_functions, n_rows)."""
        if len(self.bases) == 1:
            return self.bases[0].values
        first, second = (basis.values for basis in self.bases)
        return (first[:, None] * second).reshape(-1, first.shape[1])


class CandidateGenerator:
    """Proposes the candidates of each round of the search.

    Parameters
    ----------
    factories : sequence of BasisFactory
        One for each searched column.
    batch : RowBatch
        The rows of the search.
    selection_ratio : float
        The number of features per searched column. Its logarithm corrects for the preselection of columns.
    """

    def __init__(self, factories: Sequence[BasisFactory], batch: RowBatch, selection_ratio: float) -> None:
        self._factories, self._batch = factories, batch
        penalty = SPLINE_COMPLEXITY_PENALTY + log(selection_ratio)
        self._splines = [
            TermCandidate((basis,), penalty) for factory in factories for basis in factory.build_main_effect_bases()
        ]
        self._log_pair_count = log(max(comb(len(factories), 2), 1))

    def get_splines(self, selected: Sequence[TermCandidate]) -> list[TermCandidate]:
        """Return the spline terms and categorical main effects that are not yet `selected`."""
        return [spline for spline in self._splines if spline not in selected]

    def find_interactions_and_steps(
        self, scorer: CandidateScorer, selected: Sequence[TermCandidate]
    ) -> list[TermCandidate]:
        """Return the pairwise interactions and step functions that best explain the residuals of `scorer`."""
        pairs = self._rank_pairs(scorer)
        selected_columns = {candidate.columns for candidate in selected}
        selected_bases = {candidate.bases for candidate in selected}
        pair_bases = [(first.interaction_basis, second.interaction_basis) for first, second in pairs]
        new_bases = [bases for bases in pair_bases if bases not in selected_bases]
        # The correction is halved: a smooth interaction's evidence is spread over many terms, so is seldom spurious.
        penalty = INTERACTION_COMPLEXITY_PENALTY + self._log_pair_count / 2
        interactions = [TermCandidate(bases, penalty) for bases in new_bases[:MAX_SCORED_PAIRS]]
        steps = [
            self._find_step_interaction((first, second), scorer)
            for rank, (first, second) in enumerate(pairs)
            if rank < MAX_SCORED_PAIRS or (first.name, second.name) in selected_columns
        ]
        steps += self._find_steps(scorer)
        return interactions + [step for step in steps if self._has_min_support(step)]

    def _rank_pairs(self, scorer: CandidateScorer) -> list[ColumnPair]:
        """Return all pairs of columns, strongest interaction first.

        Each product of the two columns' principal components gets a score statistic z², all in one matrix product.
        The pair's strength is Σ (z² − 1 − log z²) over the products with z² > 1.
        """
        components = [
            _compute_principal_components(factory.interaction_basis.values, scorer.variance)
            for factory in self._factories
        ]
        stacked = np.vstack(components)
        scores = (stacked * scorer.residual) @ stacked.T
        squares = stacked**2 * np.sqrt(scorer.variance)
        z_squared = np.maximum(scores**2 / (squares @ squares.T + 1e-3), 1)
        evidence = z_squared - 1 - np.log(z_squared)
        starts = np.cumsum([0, *map(len, components)])[:-1]
        pair_evidence = np.add.reduceat(np.add.reduceat(evidence, starts, axis=0), starts, axis=1)
        index_pairs = sorted(combinations(range(len(components)), 2), key=lambda pair: -pair_evidence[pair])
        return [(self._factories[first], self._factories[second]) for first, second in index_pairs]

    def _find_steps(self, scorer: CandidateScorer) -> Iterator[TermCandidate]:
        """Yield the step function with the highest score statistic for each numeric column."""
        for factory in self._factories:
            if isinstance(factory, NumericBasisFactory) and len(factory.distinct_values) >= MIN_STEP_DISTINCT_VALUES:
                bin_sums = scorer.sum_by_bin(factory.bins, factory.bin_count)
                residual_sums, variance_sums = (factory.split_masks @ sums for sums in bin_sums)
                split_index = int(scorer.compute_score_statistic(residual_sums, variance_sums).argmax())
                penalty = STEP_COMPLEXITY_PENALTY + log(len(self._factories))
                yield TermCandidate((factory.build_split_basis(split_index),), penalty)

    def _find_step_interaction(self, pair: ColumnPair, scorer: CandidateScorer) -> TermCandidate:
        """Return the product of one step function of each column that has the highest score statistic."""
        first, second = pair
        cell_sums = scorer.sum_by_bin(first.bins * second.bin_count + second.bins, first.bin_count * second.bin_count)
        residual_sums, variance_sums = (
            first.split_masks @ sums.reshape(first.bin_count, -1) @ second.split_masks.T for sums in cell_sums
        )
        statistics = scorer.compute_score_statistic(residual_sums, variance_sums)
        first_index, second_index = divmod(int(statistics.argmax()), statistics.shape[1])
        bases = first.build_split_basis(first_index), second.build_split_basis(second_index)
        return TermCandidate(bases, STEP_INTERACTION_COMPLEXITY_PENALTY + self._log_pair_count)

    def _has_min_support(self, step: TermCandidate) -> bool:
        """Return whether both sides of `step` have enough rows, and the side where it is 1 has enough customers."""
        is_inside = step.evaluate_functions()[0] > 0.5
        row_count = int(is_inside.sum())
        if min(row_count, self._batch.size - row_count) < MIN_SPLIT_ROWS:
            return False
        return row_count > CUSTOMER_CHECK_MAX_ROWS or self._batch.count_customers(is_inside) >= MIN_GROUP_SIZE


def _compute_principal_components(functions: Array, variance: Array) -> Array:
    """Return the leading principal components of `functions`, with the rows weighted by `variance`.

    `functions` has shape (n_functions, n_rows), and the result has shape (at most SCREENING_COMPONENTS, n_rows).
    """
    row_weights = variance / variance.sum()
    centered = functions - (functions @ row_weights)[:, None]
    _, eigenvectors = np.linalg.eigh((centered * row_weights) @ centered.T)
    return eigenvectors.T[::-1][:SCREENING_COMPONENTS] @ centered
