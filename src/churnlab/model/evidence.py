"""Empirical Bayes for the search for spline terms and pairwise interactions.

Each group of terms has a separate L2 penalty, chosen to maximise the marginal likelihood, or evidence (MacKay, 1992).
Under the Laplace approximation the log-likelihood is quadratic near a fit, so penalties can be updated, and candidate
groups scored, without a refit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from churnlab.data.row_batch import Array
from churnlab.model.loss import compute_information_matrix, compute_log_losses, compute_log_odds, logit, sigmoid
from churnlab.model.newton import NewtonSolver

INITIAL_PENALTY = 10.0  # heuristic: the linear terms' penalty before its first update, equal to C = 0.1
PENALTY_GRID = np.logspace(-2, 4.5, 27)  # four values a decade for a new group; also bounds the updated penalties
PENALTY_PRIOR_WEIGHT = 0.1  # heuristic, in degrees of freedom: holds a weakly identified penalty near its initial value
PENALTY_UPDATES_PER_ITERATION = 3  # heuristic: an update needs no pass over the rows
MAX_ITERATIONS = 8  # heuristic time budget: the search needs only an approximate fit
MAX_TRIALS = 10  # down to a step length of about 0.002
LOSS_TOLERANCE, LOSS_TOLERANCE_PER_ROW = 0.5, 1e-4  # heuristic: a change in the loss below either ends the iteration
MIN_DEGREES_OF_FREEDOM = 0.03  # heuristic: a direction with fewer is shrunk almost to zero, so it gets no term
DIRECT_INVERSE_MAX_SIZE = 64  # heuristic: below this, block recursion costs more than it saves
HESSIAN_JITTER = 1e-5  # relative to the diagonal; exceeds the rounding error of float32, whose epsilon is 1.2e-7


@dataclass(frozen=True)
class TermGroup:
    """An accepted candidate's basis functions, rotated to the few directions that add information to the fit."""

    penalty: float
    rotation: Array  # shape (n_terms, n_functions)
    terms: Array  # shape (n_terms, n_rows)


@dataclass(frozen=True)
class GroupedRidgeFit:
    """A logistic regression whose objective is log loss / `design_effect` + ½ Σ penalty × coefficient²."""

    terms: Array  # float32, shape (n_terms, n_rows)
    label: Array  # shape (n_rows,)
    group_indices: Array  # shape (n_terms,); group 0 holds the linear terms
    penalties: Array  # shape (n_groups,)
    initial_penalties: Array  # shape (n_groups,)
    coefficients: Array  # shape (1 + n_terms,)
    design_effect: float  # the row count divided by the effective sample size; above 1 if customers repeat
    offset: Array | float = 0.0  # the log-odds from terms whose coefficients are frozen

    @staticmethod
    def from_terms(terms: Array, label: Array, design_effect: float) -> GroupedRidgeFit:
        """Return an unsolved fit that predicts the base rate, with all `terms` in one group."""
        coefficients = np.append(logit(label.mean()), np.zeros(len(terms)))
        group_indices, penalties = np.zeros(len(terms), int), np.array([INITIAL_PENALTY])
        return GroupedRidgeFit(
            terms.astype(np.float32), label, group_indices, penalties, penalties, coefficients, design_effect
        )

    @cached_property
    def log_odds(self) -> Array:
        return compute_log_odds(self.coefficients, self.terms) + self.offset

    @cached_property
    def residual(self) -> Array:
        return self.label - sigmoid(self.log_odds)

    @cached_property
    def loss(self) -> float:
        return float(compute_log_losses(self.log_odds, self.label).sum()) / self.design_effect

    def expand_penalties(self, penalties: Array) -> Array:
        """Map `penalties` of shape (n_groups,) to the coefficients: shape (1 + n_terms,), with 0 for the intercept."""
        return np.append(0, penalties[self.group_indices])

    def compute_objective(self, penalties: Array) -> float:
        """Return the objective at these coefficients, under `penalties` of shape (n_groups,)."""
        return self.loss + self.expand_penalties(penalties) @ self.coefficients**2 / 2

    def sum_by_group(self, values: Array) -> Array:
        """Sum `values` from shape (n_terms,) to (n_groups,)."""
        return np.bincount(self.group_indices, values, len(self.penalties))

    def solve(self, max_iterations: int = MAX_ITERATIONS) -> GroupedRidgeFit:
        """Return a copy with optimised coefficients and penalties."""
        solver = EvidenceSolver(self, max_iterations)
        solver.solve()
        return solver.point

    def freeze_terms(self, start: int) -> GroupedRidgeFit:
        """Return a copy in which the terms from index `start` onwards are replaced by a fixed offset."""
        return replace(
            self,
            terms=self.terms[:start],
            group_indices=self.group_indices[:start],
            coefficients=self.coefficients[: 1 + start],
            offset=compute_log_odds(np.append(0, self.coefficients[1 + start :]), self.terms[start:]),
        )

    def add_groups(self, groups: list[TermGroup]) -> GroupedRidgeFit:
        """Return an unsolved copy with `groups` appended, at coefficients of zero."""
        group_indices = [np.full(len(group.terms), index) for index, group in enumerate(groups, len(self.penalties))]
        penalties = [group.penalty for group in groups]
        return replace(
            self,
            terms=np.vstack([self.terms, *(group.terms for group in groups)]),
            group_indices=np.concatenate([self.group_indices, *group_indices]),
            penalties=np.append(self.penalties, penalties),
            initial_penalties=np.append(self.initial_penalties, penalties),
            coefficients=np.append(self.coefficients, np.zeros(sum(map(len, group_indices)))),
        )


class EvidenceSolver(NewtonSolver[GroupedRidgeFit]):
    """Newton's method that updates the penalties before each step, and takes the step under the new ones."""

    def __init__(self, start: GroupedRidgeFit, max_iterations: int) -> None:
        super().__init__(start, max_iterations, MAX_TRIALS)
        self._penalties = start.penalties

    def compute_step(self) -> Array:
        fit = self.point
        absolute_residual = np.abs(fit.residual)
        variance = absolute_residual * (1 - absolute_residual)
        hessian = _add_jitter(compute_information_matrix(fit.terms, variance / fit.design_effect))
        score = np.append(fit.residual.sum(), fit.terms @ fit.residual.astype(np.float32)) / fit.design_effect
        right_hand_side = hessian @ fit.coefficients + score
        for _ in range(PENALTY_UPDATES_PER_ITERATION):
            self._update_penalties(hessian, right_hand_side)
        penalized_hessian = hessian + np.diag(fit.expand_penalties(self._penalties))
        return np.linalg.solve(penalized_hessian, right_hand_side) - fit.coefficients

    def _update_penalties(self, hessian: Array, right_hand_side: Array) -> None:
        """Apply MacKay's update to each group: λ ← (d + a) / (‖w‖² + a / λ₀).

        With Σ = (`hessian` + diag(λ))⁻¹, the coefficients are w = Σ · `right_hand_side`, and d, the sum of 1 − λ·Σⱼⱼ
        over the group, is its effective degrees of freedom. λ₀ is its initial penalty, and a is PENALTY_PRIOR_WEIGHT.
        """
        fit = self.point
        coefficient_penalties = fit.expand_penalties(self._penalties)
        whitening = _compute_whitening(hessian + np.diag(coefficient_penalties))
        variances, coefficients = (whitening**2).sum(axis=0), whitening @ right_hand_side @ whitening
        degrees_of_freedom = fit.sum_by_group(1 - coefficient_penalties[1:] * variances[1:]) + PENALTY_PRIOR_WEIGHT
        squared_norms = fit.sum_by_group(coefficients[1:] ** 2) + PENALTY_PRIOR_WEIGHT / fit.initial_penalties
        self._penalties = (degrees_of_freedom / squared_norms).clip(PENALTY_GRID[0], PENALTY_GRID[-1])

    def search_line(self, step: Array) -> GroupedRidgeFit:
        """Fall back on the shortest step if none is acceptable, so that the updated penalties are kept."""
        return super().search_line(step) or self.evaluate_trial(step, 0.5 ** (self.max_trials - 1))

    def evaluate_trial(self, step: Array, length: float) -> GroupedRidgeFit:
        return replace(self.point, penalties=self._penalties, coefficients=self.point.coefficients + length * step)

    def is_acceptable(self, trial: GroupedRidgeFit, step: Array, length: float) -> bool:
        return trial.compute_objective(self._penalties) <= self.point.compute_objective(self._penalties)

    def is_decrease_negligible(self, trial: GroupedRidgeFit) -> bool:
        tolerance = max(LOSS_TOLERANCE, LOSS_TOLERANCE_PER_ROW * len(trial.label) / trial.design_effect)
        return abs(self.point.loss - trial.loss) < tolerance


@dataclass(frozen=True)
class CandidateProjection:
    """A candidate's basis functions, projected onto the span of a fit's terms."""

    functions: Array  # shape (n_functions, n_rows)
    weighted: Array  # `functions`, with each row's values multiplied by the square root of its variance
    gram: Array  # weighted · weighted', shape (n_functions, n_functions)
    coordinates: Array  # in an orthonormal basis of the fit's terms, shape (n_functions, n_directions)
    score: Array  # the gradient of the log-likelihood, shape (n_functions,)


@dataclass(frozen=True)
class EvidenceGain:
    """The eigendecomposition of a candidate's information matrix, conditional on the terms of a fit."""

    eigenvectors: Array  # one in each row, shape (n_functions, n_functions)
    eigenvalues: Array  # the information along each eigenvector that the fit lacks, shape (n_functions,)
    scores: Array  # the gradient of the log-likelihood along each eigenvector, shape (n_functions,)

    @staticmethod
    def from_projection(projection: CandidateProjection) -> EvidenceGain:
        """Decompose the Schur complement, gram − coordinates · coordinates'."""
        eigenvalues, eigenvectors = np.linalg.eigh(projection.gram - projection.coordinates @ projection.coordinates.T)
        return EvidenceGain(eigenvectors.T, np.maximum(eigenvalues, 0), projection.score @ eigenvectors)

    @cached_property
    def by_penalty(self) -> Array:
        """The log Bayes factor at each λ of PENALTY_GRID: ½ Σ [score² / (eigenvalue + λ) − log(1 + eigenvalue / λ)]."""
        penalty = PENALTY_GRID[:, None]
        return (self.scores**2 / (self.eigenvalues + penalty) - np.log1p(self.eigenvalues / penalty)).sum(axis=1) / 2


class CandidateScorer:
    """Scores candidate groups of terms against `fit`, and against the candidates that have been accepted since.

    Its `residual` and `variance` have shape (n_rows,), and are divided by the design effect.
    """

    def __init__(self, fit: GroupedRidgeFit) -> None:
        absolute_residual = np.abs(fit.residual)
        # The variance is ⅔ p(1 − p) + ⅓ residual², so that a few large residuals are not mistaken for a pattern.
        variance = (2 * absolute_residual * (1 - absolute_residual) + absolute_residual**2) / 3
        self.variance = (variance / fit.design_effect).astype(np.float32)
        self.residual = (fit.residual / fit.design_effect).astype(np.float32)
        self._sqrt_variance = np.sqrt(self.variance)
        self._weighted_terms = np.vstack([np.ones_like(self._sqrt_variance), fit.terms])
        self._weighted_terms *= self._sqrt_variance
        hessian = _add_jitter((self._weighted_terms @ self._weighted_terms.T).astype(float))
        self._whitening = _compute_whitening(hessian + np.diag(fit.expand_penalties(fit.penalties)))
        self._accepted: list[CandidateProjection] = []  # Each is rescaled to be orthonormal too.

    def sum_by_bin(self, bins: Array, bin_count: int) -> list[Array]:
        """Return the sums of the residual and of the variance, each of shape (bin_count,). `bins` is each row's bin."""
        return [np.bincount(bins, values, bin_count).astype(np.float32) for values in (self.residual, self.variance)]

    def compute_score_statistic(self, residual_sum: Array, variance_sum: Array) -> Array:
        """Return the score test statistic of 0/1 terms, elementwise, from the sums over the rows where each is 1.

        It is r² / (v·(1 − v / total variance) + 1), where the 1 is a ridge penalty.
        """
        return residual_sum**2 / (variance_sum * (1 - variance_sum / self.variance.sum()) + 1)

    def project_candidates(self, candidates: list[Array]) -> Iterator[CandidateProjection]:
        """Yield the projection of each of `candidates`, which are arrays of shape (n_functions, n_rows).

        They share one matrix product, which is several times faster than a thin product for each.
        """
        stacked = np.vstack(candidates)
        stacked *= self._sqrt_variance
        stacked_coordinates = (stacked @ self._weighted_terms.T) @ self._whitening.T
        boundaries = np.cumsum([len(functions) for functions in candidates])[:-1]
        for functions, weighted, coordinates in zip(
            candidates, np.split(stacked, boundaries), np.split(stacked_coordinates, boundaries), strict=True
        ):
            gram = (weighted @ weighted.T).astype(float)
            yield CandidateProjection(functions, weighted, gram, coordinates, functions @ self.residual)

    def compute_gain(self, projection: CandidateProjection) -> float:
        """Return the gain in log evidence from adding the candidate alone to the fit, at its best penalty."""
        return float(EvidenceGain.from_projection(projection).by_penalty.max())

    def accept_candidate(self, projection: CandidateProjection, min_evidence_gain: float) -> TermGroup | None:
        """Accept the candidate and return its terms, or return None if it gains no more than `min_evidence_gain`.

        The gain is conditional on the candidates that were accepted before, by block Gram–Schmidt orthogonalisation.
        """
        for accepted in self._accepted:
            coordinates = projection.weighted @ accepted.weighted.T - projection.coordinates @ accepted.coordinates.T
            projection = replace(
                projection,
                coordinates=np.hstack([projection.coordinates, coordinates]),
                score=projection.score - coordinates @ accepted.score,
            )
        gain = EvidenceGain.from_projection(projection)
        if gain.by_penalty.max() <= min_evidence_gain:
            return None
        penalty = float(PENALTY_GRID[gain.by_penalty.argmax()])
        degrees_of_freedom = gain.eigenvalues / (gain.eigenvalues + penalty)
        is_retained = degrees_of_freedom >= min(MIN_DEGREES_OF_FREEDOM, degrees_of_freedom.max())
        rotation = gain.eigenvectors[is_retained]
        whitening = rotation / np.sqrt(gain.eigenvalues[is_retained] + penalty)[:, None]
        self._accepted.append(
            replace(
                projection,
                weighted=whitening.astype(np.float32) @ projection.weighted,
                coordinates=whitening @ projection.coordinates,
                score=whitening @ projection.score,
            )
        )
        return TermGroup(penalty, rotation, rotation.astype(np.float32) @ projection.functions)


def _add_jitter(hessian: Array) -> Array:
    """Inflate the diagonal, so that a Hessian computed in float32 stays positive definite."""
    return hessian + np.diag(HESSIAN_JITTER * hessian.diagonal())


def _compute_whitening(hessian: Array) -> Array:
    """Return W = L⁻¹, where LL' is the Cholesky decomposition of `hessian`, so that W'W is its inverse."""
    return _invert_lower_triangular(np.linalg.cholesky(hessian))


def _invert_lower_triangular(lower: Array) -> Array:
    """Invert by 2 × 2 blocks: NumPy has no triangular solver, and importing SciPy takes longer than a small search."""
    if len(lower) <= DIRECT_INVERSE_MAX_SIZE:
        return np.linalg.inv(lower)
    half = len(lower) // 2
    top, bottom = _invert_lower_triangular(lower[:half, :half]), _invert_lower_triangular(lower[half:, half:])
    return np.block([[top, np.zeros((half, len(bottom)))], [-bottom @ lower[half:, :half] @ top, bottom]])
