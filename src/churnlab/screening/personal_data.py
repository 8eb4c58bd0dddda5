"""Keeping people's names and contact details out of event types, which reports and model.json name."""

from collections.abc import Sequence

from churnlab.data import lexicon
from churnlab.data.name_matching import split_words, to_level_key
from churnlab.data.row_batch import CategoricalArray
from churnlab.screening.identifiers import CONTACT_PATTERN


def is_person_column_name(name: str) -> bool:
    """Return True for `agent`, `assigned_to`, `user_name` and `email`; False for `page_name` and `email_status`."""
    name_words = split_words(name)
    suffixes = {"".join(name_words[-word_count:]) for word_count in (1, 2)} - {"name"}
    patterns = (lexicon.PERSON_NAME, lexicon.PERSONAL_DATA, *lexicon.ENTITIES)
    return lexicon.STAFF.matches(name) or any(pattern.matches(suffix) for pattern in patterns for suffix in suffixes)


def contains_contact(level: str) -> bool:
    """Return whether `level` contains an e-mail address or is a phone number. Bare digits may be an event code."""
    if "@" in level:
        return bool(CONTACT_PATTERN.search(level))
    return not level.strip().isdigit() and bool(CONTACT_PATTERN.fullmatch(level.strip()))


def mask_contacts(event_types: CategoricalArray, model_types: Sequence[str] = ()) -> CategoricalArray:
    """Replace contact details with missing values, except `model_types`, for which a stored model has features."""
    model_keys = set(map(to_level_key, model_types))
    levels = [
        "" if contains_contact(level) and to_level_key(level) not in model_keys else level
        for level in map(str, event_types.levels)
    ]
    return CategoricalArray(event_types.codes, levels)
