"""Deciding which labels of the target form the positive class: those that mean churn."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.data import lexicon
from churnlab.data.name_matching import normalize_text, split_words, to_level_key
from churnlab.data.row_batch import Array, CategoricalArray

MISSING_KEYS = {"", "na", "-", "?"}
YES_KEYS = {"1", "yes", "y", "true", "t", "ja", "oui", "si", "sí", "sim", "wahr", "vrai", "x"}
NO_KEYS = {"0", "-1", "no", "n", "false", "f", "nein", "nee", "non", "não", "falsch", "faux"}
BOOLEAN_KEYS = YES_KEYS | NO_KEYS
NEGATED_LABEL_PATTERN = re.compile(r"(?:did ?)?(?:not|non|no)[ _-]?(.+)")


@dataclass(frozen=True)
class ClassLabels:
    """The labels of the positive and of the negative class, each in its most frequent form."""

    positive: list[str]
    negative: list[str]


def to_label_key(label: str) -> str:
    """Return the canonical form of `label`, which is empty for a missing label."""
    key = to_level_key(label)
    try:
        return f"{float(key.replace(',', '.')):.15g}"
    except ValueError:
        return "" if key in MISSING_KEYS else key


def resolve_class_labels(target: str, counts: Counter[str], positive: Sequence[str] | None) -> ClassLabels:
    """Divide the labels in `counts` into classes, by `positive` (data.positive) or else by their meaning."""
    labels_by_key: dict[str, str] = {}
    for label, _ in counts.most_common():
        key = to_label_key(label)
        labels_by_key.setdefault(key, normalize_text(label) if key else "")
    keys, label_list = set(labels_by_key), format_list(map(repr, labels_by_key.values()))
    if len(keys) < 2:
        contents = f"only one class, {label_list}" if keys else "no labels"
        raise ChurnlabError(
            f"{target!r} has {contents}. Expected both churned and retained customers. Check data.target.",
            code="single-class",
        )
    if positive is None:
        positive_keys = _infer_positive_keys(target, keys)
    else:
        positive_keys = _resolve_positive_keys(target, positive, labels_by_key)
    if not positive_keys:
        raise ChurnlabError(
            f"cannot infer which label of {target!r} means churn. It has {len(keys):,} classes: {label_list}. "
            "Set data.positive (or --positive) to that label, or to a list of labels.",
            code="ambiguous-positive-label",
        )
    if positive_keys == keys:
        raise ChurnlabError(
            f"data.positive lists every class of {target!r}: {label_list}. Remove the labels of retained customers.",
            code="no-negative-label",
        )
    return ClassLabels(
        [labels_by_key[key] for key in sorted(positive_keys)],
        [labels_by_key[key] for key in sorted(keys - positive_keys)],
    )


def infer_positive_label(target: str, counts: Counter[str]) -> str | None:
    """Return the one of two labels in `counts` that unambiguously means churn, if any."""
    positive_keys = _infer_positive_keys(target, set(map(to_label_key, counts)))
    return next((label for label in counts if to_label_key(label) in positive_keys), None)


def has_only_positive_labels(counts: Counter[str], positive: Sequence[str] | None) -> bool:
    """Return whether the target's only label marks churn, such as `Y`, so that missing labels are negatives."""
    keys = set(map(to_label_key, counts))
    return len(keys) == 1 and (positive is not None or bool(_parse_churn_label(*keys)))


def mask_positive_labels(labels: CategoricalArray, churn_labels: Sequence[str]) -> Array:
    """Return a mask of the positives in a later table, which may use synonyms of the model's `churn_labels`."""
    return _mask_class(labels, churn_labels, is_positive=True)


def mask_negative_labels(labels: CategoricalArray, stay_labels: Sequence[str]) -> Array:
    """Return a mask of the negatives in a later table. A label such as `Pending` is in neither class."""
    return _mask_class(labels, stay_labels or ["0"], is_positive=False)


def _mask_class(labels: CategoricalArray, training_labels: Sequence[str], is_positive: bool) -> Array:
    class_keys = set(map(to_label_key, training_labels))
    class_keys |= {synonym for key in class_keys for synonym in _get_synonyms(key)}
    # If each type of churn has its own label, the project may count only some of them.
    accepts_descriptions = not is_positive or class_keys <= YES_KEYS

    def is_in_class(level: str) -> bool:
        key, first_word = to_label_key(level), to_label_key(next(iter(split_words(level)), ""))
        describes_class = bool(key) and key not in BOOLEAN_KEYS and _parse_churn_label(key) is is_positive
        has_comment = first_word in class_keys & BOOLEAN_KEYS and key[:1].isalpha()  # as in "Yes, moved away"
        return key in class_keys or has_comment or (accepts_descriptions and describes_class)

    return np.array([is_in_class(str(level)) for level in labels.levels], bool).take(labels.codes)


def _resolve_positive_keys(target: str, positive: Sequence[str], labels_by_key: dict[str, str]) -> set[str]:
    keys = set()
    for label in positive:
        key = to_label_key(label)
        if key in labels_by_key:
            keys.add(key)
        elif len(labels_by_key) == 2 and (synonyms := _get_synonyms(key) & set(labels_by_key)):
            keys |= synonyms
        else:
            raise ChurnlabError(
                f"data.positive is {label!r}, which is not a label of {target!r}. "
                f"Expected one of {format_list(map(repr, labels_by_key.values()))}.",
                code="unknown-positive-label",
            )
    return keys


def _get_synonyms(key: str) -> set[str]:
    return next((group for group in (YES_KEYS, NO_KEYS - {"-1"}) if key in group), set())


def _infer_positive_keys(target: str, keys: set[str]) -> set[str]:
    """Return the keys that mean churn, or none if they are ambiguous, as yes and no are under `Renewed` or `Status`."""
    is_yes_churn = _is_churn_name(target)
    meanings = {key: None if key in BOOLEAN_KEYS and not is_yes_churn else _parse_churn_label(key) for key in keys}
    positive_keys = {key for key in keys if meanings[key]}
    if None in meanings.values():  # of two classes, one that describes churn determines the other
        return positive_keys - YES_KEYS if len(keys) == 2 else set()
    return positive_keys if len(positive_keys) < len(keys) else set()


def _is_churn_name(target: str) -> bool:
    """Return whether yes means churn under the name `target`. Either class may be the majority."""
    if _is_negated(target) or lexicon.RETAINED.matches(target):
        return False
    return lexicon.CHURN_TARGET.matches(target) or lexicon.GENERIC_TARGET.matches(target)


def _is_negated(target: str) -> bool:
    """True for `never_left`, `notchurned`, `churn_no` and `churn_free`; false for `cancelled_without_notice`."""
    words = split_words(target)
    leading_words = takewhile(lambda word: not lexicon.CHURN_TARGET.matches(word), words)
    return (
        any(map(lexicon.NEGATION.matches, leading_words))
        or lexicon.NEGATED_CHURN_TARGET.matches(target)
        or bool({"not", "no", "non"} & set(words))
        or "".join(words).endswith("free")
    )


def _parse_churn_label(key: str) -> bool | None:
    """Return True if the label `key` means churned, False if it means retained, and None if it is unknown."""
    if not key or key in BOOLEAN_KEYS:
        return key in YES_KEYS
    if lexicon.CHURNED_VALUE.matches(key):
        return True
    if lexicon.RETAINED_VALUE.matches(key):
        return False
    negation = NEGATED_LABEL_PATTERN.fullmatch(key)
    negated_meaning = _parse_churn_label(negation[1]) if negation else None
    return None if negated_meaning is None else not negated_meaning
