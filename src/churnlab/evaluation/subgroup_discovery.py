"""Subgroup discovery: a beam search for a few disjoint high-churn subgroups of at most three conditions each.

A subgroup's quality is size × (the lower confidence bound of its churn rate − the overall rate)³. The cube makes a
small, high-risk subgroup outrank a broad, moderate one that contains it.

A subgroup is stored as three indices into the conditions, padded with `true_index`, a condition that every row meets.
Conditions or subgroups have the same *signature* if they differ only in their cut points.
"""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from math import hypot

import numpy as np

from churnlab.data.row_batch import Array, RowBatch, sample_indices
from churnlab.evaluation.segment_counting import count_bits, pack_bits
from churnlab.model.loss import logit, sigmoid
from churnlab.model.rules import Condition, Rule

# Requirements on a subgroup.
MIN_CHURNER_SHARE = 0.05  # of all churners; heuristic: a smaller subgroup is not worth reporting
MIN_CHURNER_COUNT = 10  # heuristic: a rate from fewer is too noisy
MIN_ODDS_RATIO = 1.2  # of the lower bound against the overall rate; heuristic: a weaker one is not worth reporting
MIN_EXPECTED_TEST_Z = 2.5  # 1.645 + 0.84, so that the one-sided confirmation at 5% has 80% power
LOWER_BOUND_Z = 2  # standard errors that are subtracted from a rate, against selection bias; heuristic
DISTINCT_RATES_Z = 3  # between two halves of a subgroup: p = 0.003, since the best of many cut points is selected

# Heuristic factors on the quality.
CONDITION_DISCOUNT = 0.75  # per additional condition, which must therefore raise the quality by a third
NEGATION_DISCOUNT = 0.85  # per "is not", which is harder to read
NEUTRAL_CONDITION_DISCOUNT = 0.98  # for an additional condition that does not change the quality
REDUNDANT_PAIR_DISCOUNT = 0.02  # on the beam priority of a pair that is no better than one of its conditions
SET_SIZE_BONUSES = 1, 1, 1.1, 1.4, 1.4, 1.4  # indexed by the number of distinct subgroups, of which three are desired

# Time budgets.
MAX_ROWS_PER_CLASS = 6_000
BEAM_WIDTH = 250  # the pairs that are extended with a third condition
MAX_BRANCH_RANK = 1_000  # alternatives for a position in a set come from this many of the best candidates
BRANCHING_FACTORS = 10, 4, 1, 1, 1  # for each position in a set


class SubgroupScorer:
    """Scores conjunctions of conditions with bitsets, on a sample that is stratified by label."""

    def __init__(self, conditions: Sequence[Condition], batch: RowBatch, test_row_count: int) -> None:
        # Each of the following lists holds the churned class, then the retained class.
        class_indices = [np.flatnonzero(batch.label == label) for label in (1, 0)]
        samples = [batch.take(indices[sample_indices(len(indices), MAX_ROWS_PER_CLASS)]) for indices in class_indices]
        self._bitsets = [
            pack_bits(np.array([*(condition.evaluate(sample) for condition in conditions), np.ones(sample.size, bool)]))
            for sample in samples
        ]
        self._class_weights = [
            len(indices) / sample.size for indices, sample in zip(class_indices, samples, strict=True)
        ]
        self._min_churner_count = max(MIN_CHURNER_SHARE * samples[0].size, MIN_CHURNER_COUNT)
        self._base_rate = float(batch.label.mean())
        combined = RowBatch.concat([sample.select([]) for sample in samples])
        self._design_effect = combined.compute_design_effect(combined.label - combined.label.mean())
        self._min_rate = sigmoid(logit(self._base_rate) + np.log(MIN_ODDS_RATIO))
        self._test_size_ratio = test_row_count / batch.size
        self.true_index = len(conditions)
        self.estimate_log_odds = cache(self._estimate_log_odds)

    def score_extensions(self, prefixes: Array) -> tuple[Array, Array, Array]:
        """Score each prefix combined with each further condition.

        `prefixes` holds condition indices, of shape (prefixes, length). The results have shape
        (prefixes, conditions + 1): the estimated row count, whether there are enough churners, and the quality,
        which is 0 for a subgroup that misses a requirement.
        """
        churned, retained = (
            np.array([count_bits(bitsets & prefix) for prefix in np.bitwise_and.reduce(bitsets[prefixes], axis=1)])
            for bitsets in self._bitsets
        )
        sizes = churned * self._class_weights[0] + retained * self._class_weights[1]
        log_odds, standard_errors = self._estimate_from_counts(churned, retained)
        lower_bounds = sigmoid(log_odds - LOWER_BOUND_Z * standard_errors)
        rate = self._base_rate
        expected_z = (sigmoid(log_odds) - rate) * np.sqrt(sizes * self._test_size_ratio / (rate * (1 - rate)))
        has_support = churned >= self._min_churner_count
        is_eligible = has_support & (lower_bounds > self._min_rate) & (expected_z > MIN_EXPECTED_TEST_Z)
        return sizes, has_support, is_eligible * sizes * (lower_bounds - rate) ** 3

    def _estimate_log_odds(self, subgroup: tuple[int, ...]) -> tuple[Array, Array]:
        counts = (count_bits(np.bitwise_and.reduce(bitsets[list(subgroup)])) for bitsets in self._bitsets)
        return self._estimate_from_counts(*counts)

    def _estimate_from_counts(self, churned: Array, retained: Array) -> tuple[Array, Array]:
        """Return the log-odds of churn and their standard error, with the Haldane–Anscombe correction of 0.5."""
        log_odds = np.log((churned + 0.5) * self._class_weights[0] / ((retained + 0.5) * self._class_weights[1]))
        return log_odds, np.sqrt(self._design_effect * (1 / (churned + 0.5) + 1 / (retained + 0.5)))


class SubgroupSearch:
    """The eligible subgroups, and the selection of a disjoint set of them.

    A `candidate` is an index into the subgroups, which are sorted by descending quality. Only subgroups that a test
    set of `test_row_count` rows is likely to confirm are eligible.
    """

    def __init__(self, conditions: Sequence[Condition], batch: RowBatch, test_row_count: int) -> None:
        self._conditions = conditions
        self._condition_signatures = _encode_condition_signatures(conditions)
        self._true_signature = self._condition_signatures[-1]
        self._scorer = SubgroupScorer(conditions, batch, test_row_count)
        sizes, has_support, pair_qualities = self._scorer.score_extensions(np.arange(len(conditions) + 1)[:, None])
        columns = np.array([*(condition.column for condition in conditions), ""])
        # Only conditions on the same column are mutually exclusive in every table, and not just in this sample.
        self._are_exclusive = (sizes == 0) & (columns[:, None] == columns)

        subgroups, qualities = self._extend_pairs(np.argwhere(np.triu(has_support, 1)), pair_qualities)
        is_negation = [condition.operator == "≠" and condition.value is not None for condition in conditions]
        qualities = qualities * NEGATION_DISCOUNT ** np.array([*is_negation, False])[subgroups].sum(axis=1)
        # Of two conditions with the same signature, one is redundant.
        signatures = np.sort(self._condition_signatures[subgroups], axis=1)
        is_repeated = (signatures[:, 1:] == signatures[:, :-1]) & (signatures[:, 1:] != self._true_signature)
        qualities[is_repeated.any(axis=1)] = 0

        order = np.argsort(-qualities, kind="stable")[: np.count_nonzero(qualities)]
        self._subgroups, self._qualities = subgroups[order], qualities[order]
        self._signatures = self._encode_signatures(self._subgroups)

    def get_rule(self, candidate: int) -> Rule:
        """Return the conjunction of the candidate's conditions."""
        indices = sorted(self._subgroups[candidate])
        return Rule([self._conditions[index] for index in indices if index != self._scorer.true_index])

    def select_disjoint_set(self, rejected: Sequence[int]) -> list[int]:
        """Return the best set of disjoint candidates, avoiding the signatures of the `rejected` candidates."""
        allowed = np.flatnonzero(~np.isin(self._signatures, self._signatures[list(rejected)]))
        selected = max(self._iter_sets(allowed, BRANCHING_FACTORS), key=self._score_set)
        # Local search: replace each member with the best candidate that is disjoint from the other members.
        for position in range(len(selected)):
            others = selected[:position] + selected[position + 1 :]
            selected[position] = int(reduce(self._filter_disjoint, others, allowed)[0])
        return selected

    def _extend_pairs(self, pairs: Array, pair_qualities: Array) -> tuple[Array, Array]:
        """Return `pairs` and the three-condition extensions of the best of them, with their discounted qualities.

        `pairs` has shape (pairs, 2) and `pair_qualities` (conditions + 1, conditions + 1). The results have shapes
        (subgroups, 3) and (subgroups,).
        """
        true_index = self._scorer.true_index
        single_qualities = pair_qualities[:, true_index]
        parent_qualities = np.maximum.outer(single_qualities, single_qualities)
        # A strong condition forms a good pair with any other, and such pairs would fill the beam.
        priorities = np.where(
            pair_qualities > parent_qualities, pair_qualities, pair_qualities * REDUNDANT_PAIR_DISCOUNT
        )
        discounted = _discount_extension(pair_qualities, parent_qualities)
        discounted[:, true_index] = single_qualities
        subgroups, qualities = np.column_stack([pairs, np.full(len(pairs), true_index)]), discounted[tuple(pairs.T)]

        beam = pairs[pairs[:, 1] < true_index]
        if not beam.size:
            return subgroups, qualities
        beam = beam[np.argsort(-priorities[tuple(beam.T)], kind="stable")]
        beam = beam[_find_first_occurrences(self._encode_signatures(beam))[:BEAM_WIDTH]]
        *_, extended = self._scorer.score_extensions(beam)
        extended = CONDITION_DISCOUNT * _discount_extension(extended[:, :true_index], extended[:, [true_index]])
        beam_indices, third_conditions = np.nonzero(extended)
        triples = np.column_stack([beam[beam_indices], third_conditions])
        return np.vstack([subgroups, triples]), np.append(qualities, extended[beam_indices, third_conditions])

    def _encode_signatures(self, subgroups: Array) -> Array:
        """Return an integer signature for each row of `subgroups`."""
        signatures = self._condition_signatures
        return np.sort(signatures[subgroups], axis=1) @ len(signatures) ** np.arange(subgroups.shape[1])

    def _score_set(self, candidates: list[int]) -> float:
        """Return the total quality times the size bonus, for which two halves of one subgroup count once."""
        distinct_count = sum(
            not any(self._are_halves(candidate, earlier) for earlier in candidates[:position])
            for position, candidate in enumerate(candidates)
        )
        return self._qualities[candidates].sum() * SET_SIZE_BONUSES[distinct_count]

    def _are_halves(self, first: int, second: int) -> bool:
        """Return whether two candidates share a condition signature and have indistinguishable churn rates."""
        subgroups = self._subgroups[first], self._subgroups[second]
        first_signatures, second_signatures = (set(self._condition_signatures[subgroup]) for subgroup in subgroups)
        shared_signatures = (first_signatures & second_signatures) - {self._true_signature}
        (first_log_odds, first_error), (second_log_odds, second_error) = (
            self._scorer.estimate_log_odds(tuple(subgroup)) for subgroup in subgroups
        )
        margin = DISTINCT_RATES_Z * hypot(first_error, second_error)
        return bool(shared_signatures and abs(first_log_odds - second_log_odds) < margin)

    def _filter_disjoint(self, candidates: Array, other: int) -> Array:
        """Return the `candidates` that cannot overlap the candidate `other`."""
        excludes_other = np.logical_or.reduce(self._are_exclusive[self._subgroups[other]])
        return candidates[excludes_other[self._subgroups[candidates]].any(axis=1)]

    def _iter_sets(self, candidates: Array, branching_factors: Sequence[int]) -> Iterator[list[int]]:
        """Yield disjoint sets. The first positions branch, since the best candidate may overlap all the others."""
        if not (candidates.size and branching_factors):
            yield []
            return
        branch_count = branching_factors[0]
        top = candidates[: MAX_BRANCH_RANK if branch_count > 1 else 1]
        by_signature = top[_find_first_occurrences(self._signatures[top])[:branch_count]]
        by_rank = top[np.geomspace(1, len(top), branch_count).astype(int) - 1]  # these vary the cut points
        for first in dict.fromkeys([*by_signature, *by_rank]):
            for rest in self._iter_sets(self._filter_disjoint(candidates, first), branching_factors[1:]):
                yield [first, *rest]


def _discount_extension(qualities: Array, parent_qualities: Array) -> Array:
    """Return `qualities` discounted for one more condition.

    A condition that leaves the quality unchanged costs almost nothing, since it may make two subgroups disjoint.
    """
    return np.maximum(
        CONDITION_DISCOUNT * qualities, NEUTRAL_CONDITION_DISCOUNT * np.minimum(qualities, parent_qualities)
    )


def _encode_condition_signatures(conditions: Sequence[Condition]) -> Array:
    """Return an integer signature for each condition, and then one for the always-true condition."""
    codes: dict[tuple, int] = {}
    keys = [
        (condition.column, condition.operator, condition.value if condition.operator in ("=", "≠") else None)
        for condition in conditions
    ]
    return np.array([codes.setdefault(key, len(codes)) for key in [*keys, ()]])


def _find_first_occurrences(keys: Array) -> Array:
    """Return the index of the first occurrence of each distinct key, in ascending order."""
    return np.sort(np.unique(keys, return_index=True)[1])
