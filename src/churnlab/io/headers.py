"""Detection of the header, which may span two rows, among the first rows of a file."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from churnlab.data.name_matching import to_column_key
from churnlab.io.cell_parsing import NUMBER, parse_cell

type TextRows = Sequence[Sequence[str]]

MAX_NAME_LENGTH = 500  # Heuristic: a longer cell is not a column name, so it is not normalised and compared.
# Heuristic: the share of the fullest candidate's names that a header has. A title leaves most columns unnamed.
MIN_NAME_SHARE = 0.7
YEAR_PATTERN = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True, order=True)
class HeaderCandidate:
    """A possible header. Candidates are ordered by `match_count`, then by `name_count`."""

    match_count: int  # of expected columns
    name_count: int  # of non-empty cells
    last_row_index: int = field(compare=False)
    cells: Sequence[str] = field(compare=False)


def find_header(rows: TextRows, expected_columns: Collection[str]) -> HeaderCandidate:
    """Return the first row that has the most `expected_columns`, and nearly as many names as any such row.

    The second condition excludes a title. If two adjacent rows form the header, their cells are joined.
    """
    expected_keys = {to_column_key(name) for name in expected_columns if name}
    candidates = [_make_candidate(row, index, expected_keys) for index, row in enumerate(rows)]
    best = max(candidates, default=HeaderCandidate(0, 0, 0, []))
    eligible = (
        candidate
        for candidate in candidates
        if candidate.match_count == best.match_count and candidate.name_count > MIN_NAME_SHARE * best.name_count
    )
    header = next(eligible, best)
    header_index = header.last_row_index
    # If only joined names are expected, no single row matches, and the fullest row may be a data row.
    lower_indices = (header_index + 1, header_index) if header.match_count else range(header_index + 1, 0, -1)
    for lower_index in lower_indices:
        if 0 < lower_index < len(rows) and _is_subheader(rows[lower_index], rows[lower_index + 1 :]):
            is_lower_header = lower_index == header_index and header.match_count > 0
            names = _join_header_rows(rows[lower_index - 1], rows[lower_index], expected_keys, is_lower_header)
            joined = _make_candidate(names, lower_index, expected_keys)
            if joined.match_count >= max(header.match_count, 1):
                return joined
    return header


def _make_candidate(cells: Sequence[str], row_index: int, expected_keys: set[str]) -> HeaderCandidate:
    matches = expected_keys & {to_column_key(cell) for cell in cells if len(cell) < MAX_NAME_LENGTH}
    return HeaderCandidate(len(matches), sum(bool(cell.strip()) for cell in cells), row_index, cells)


def _is_subheader(row: Sequence[str], later_rows: TextRows) -> bool:
    """Return whether `row`, unlike a data row, has no number other than a year and no value that recurs below it."""
    for index, cell in enumerate(row):
        if not cell.strip() or YEAR_PATTERN.fullmatch(cell.strip()):
            continue
        if parse_cell(cell).kind == NUMBER or any(cell in later_row[index : index + 1] for later_row in later_rows):
            return False
    return True


def _join_header_rows(
    upper_row: Sequence[str], lower_row: Sequence[str], expected_keys: set[str], is_lower_header: bool
) -> list[str]:
    """Join two rows into column names: `Spend` above `Q1` and `Q2` gives `Spend Q1` and `Spend Q2`.

    The result is empty unless the two rows identify each column uniquely, and neither does so alone. If
    `is_lower_header`, `lower_row` has the expected columns, and is joined only if it has duplicate names.
    """
    column_count = max(len(upper_row), len(lower_row))
    uppers, lowers = _strip_and_pad(upper_row, column_count), _strip_and_pad(lower_row, column_count)
    # A vertically merged cell has the same value in both rows.
    lowers = ["" if lower == upper else lower for upper, lower in zip(uppers, lowers, strict=True)]
    named_indices = [index for index in range(column_count) if uppers[index] or lowers[index]]
    duplicates = {lower for lower, count in Counter(lowers).items() if lower and count > 1}
    if _are_unique(uppers, named_indices) or _are_unique(lowers, named_indices) or (is_lower_header and not duplicates):
        return []

    groups = list(uppers)
    for index in range(1, column_count):
        if not uppers[index] and lowers[index] and lowers[index - 1]:
            groups[index] = groups[index - 1]
    is_upper_title = all(lowers[index] for index in named_indices)
    names = []
    for group, lower in zip(groups, lowers, strict=True):
        if lower in duplicates:
            names.append(f"{group} {lower}".strip())
        elif to_column_key(lower) in expected_keys or is_upper_title:
            names.append(lower)
        elif groups.count(group) > 1 or not group:
            names.append(f"{group} {lower}".strip())
        else:
            names.append(group)  # The lower cell is a unit or a comment.
    return names if _are_unique(names, named_indices) else []


def _strip_and_pad(row: Sequence[str], column_count: int) -> list[str]:
    return [cell.strip() for cell in row] + [""] * (column_count - len(row))


def _are_unique(names: Sequence[str], indices: Sequence[int]) -> bool:
    """Return whether the names at `indices` are distinct and non-empty."""
    return len({names[index] for index in indices} - {""}) == len(indices)
