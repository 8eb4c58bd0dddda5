"""Normalising column names and category levels, so that variants of the same one match."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list, sanitize_text

MISSING_LEVELS = frozenset(["", "n/a", "#n/a", "null", "nan", "\\n", "<na>"])
BOOLEAN_LEVEL_KEYS = {"yes": "1", "y": "1", "true": "1", "no": "0", "n": "0", "false": "0"}
ASCII_PUNCTUATION = str.maketrans("‘’“”–—−", "''\"\"---")


def normalize_text(text: str) -> str:
    """Return `text` for display: in Unicode NFC, without control characters, and with whitespace collapsed."""
    return " ".join(sanitize_text(unicodedata.normalize("NFC", text)).split())


def normalize_case(text: str) -> str:
    """Return `text` for comparison: in Unicode NFKC, case-folded, and with ASCII quotes and dashes."""
    return normalize_text(unicodedata.normalize("NFKC", text)).casefold().translate(ASCII_PUNCTUATION)


def to_column_key(name: str) -> str:
    """Return the key by which column names are compared, which ignores case and separators."""
    return re.sub(r"[\s_.-]+", "", normalize_case(name))


@lru_cache(maxsize=1 << 16)
def to_level_key(level: str) -> str:
    """Return the key by which category levels are compared.

    `Yes`, `yes `, `TRUE.` and `1` share a key, as do `007` and `7.0`. The key of a missing value is empty.
    """
    key = normalize_case(level)
    if key in MISSING_LEVELS:
        return ""
    if boolean_key := BOOLEAN_LEVEL_KEYS.get(key.rstrip(".,")):
        return boolean_key
    integer_match = re.fullmatch(r"0*(\d+?)(\.0+)?", key)
    return integer_match[1] if integer_match else key.rstrip(".,") or key


def split_words(name: str) -> list[str]:
    """Return the lower-case words of `name`: `CustomerID`, `customer_id` and `Customer Id` all give customer, id."""
    return re.findall(r"[^\W_]+", normalize_case(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def match_column(requested: str, names: Sequence[str]) -> str | None:
    """Return the one of `names` that equals `requested`, or else has the same column key, or else None."""
    if requested in names:
        return requested
    key = to_column_key(requested)
    matches = [name for name in names if to_column_key(name) == key]
    if len(matches) > 1:
        raise ChurnlabError(
            f"the column name {requested!r} is ambiguous: it matches {format_list(matches)}. Use the exact name.",
            code="ambiguous-column",
        )
    return matches[0] if matches else None


def match_columns(requested: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """Return a mapping from each requested name that has a match to its match in `names`."""
    return {name: match for name in requested if (match := match_column(name, names))}


def find_column(requested: str, names: Sequence[str], setting: str) -> str:
    """Return the match of `requested` in `names`, or raise an error that cites the option or key `setting`."""
    if match := match_column(requested, names):
        return match
    keys = {to_column_key(name): name for name in names}
    suggestions = get_close_matches(to_column_key(requested), keys, n=1)
    hint = f"Did you mean {keys[suggestions[0]]!r}?" if suggestions else f"Expected one of {format_list(names, 30)}."
    raise ChurnlabError(
        f"{setting} names {requested!r}, but the table has no such column. {hint}", code="unknown-column"
    )
