"""Formatting the lists, counts and user-supplied text in messages."""

from collections.abc import Iterable

MAX_ITEM_LENGTH = 80  # the conventional width of a terminal
ZERO_WIDTH_JOINERS = "\u200c\u200d"  # invisible, but part of words in Persian and Indic scripts


def sanitize_text(text: str) -> str:
    """Return `text` with spaces for unprintable characters, which could control a terminal or break a page."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in "\n" + ZERO_WIDTH_JOINERS else " " for char in text)


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    """Return the first `max_items` items, separated by commas, and a count of the rest."""
    names = [str(item)[:MAX_ITEM_LENGTH] for item in items]
    shown = ", ".join(names[:max_items])
    return f"{shown} and {len(names) - max_items:,} more" if len(names) > max_items else shown


def pluralize(count: int, noun: str) -> str:
    """Return `count` and `noun`, as in "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
