"""Detection of columns that hold a protected attribute, on which the law may forbid treating customers differently."""

from collections.abc import Sequence

from churnlab.data import lexicon
from churnlab.data.name_matching import normalize_case
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder

GENDER_LEVELS = {"male", "female"}


def find_protected_attributes(features: Sequence[FeatureEncoder]) -> dict[str, str]:
    """Return the protected attribute, such as "age", of each column whose name or levels indicate one."""
    return {feature.name: attribute for feature in features if (attribute := _detect_attribute(feature))}


def _detect_attribute(feature: FeatureEncoder) -> str | None:
    if isinstance(feature, CategoricalEncoder) and set(map(normalize_case, feature.levels)) >= GENDER_LEVELS:
        return "gender"
    if lexicon.NON_PERSON.matches(feature.name):
        return None
    for attribute, pattern in lexicon.PROTECTED_ATTRIBUTES.items():
        if pattern.matches(feature.name):
            return attribute
    return None
