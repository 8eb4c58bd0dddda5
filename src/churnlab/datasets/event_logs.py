"""Infer the roles of an event log's columns, and match log files to a model's logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from churnlab.core.config import ParseOptions
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.data import lexicon
from churnlab.data.name_matching import match_column, match_columns, split_words
from churnlab.data.problem_spec import EventLogSpec
from churnlab.data.row_batch import CategoricalArray
from churnlab.datasets.customer_index import CustomerIndex
from churnlab.io.column_parsing import to_categorical
from churnlab.io.formats import open_table
from churnlab.io.scan import guess_column_formats, read_first_batch
from churnlab.io.table_source import SourceOpener
from churnlab.io.type_inference import InferenceOptions
from churnlab.screening.entity_keys import contains_full_names
from churnlab.screening.identifiers import MAX_INSPECTED_LEVELS, get_entity_rank, is_code_name, is_id_name
from churnlab.screening.personal_data import contains_contact, is_person_column_name, mask_contacts

INFERENCE_ROW_COUNT = 4_000  # heuristic: enough rows to infer the column types
MAX_EVENT_TYPES = 40  # heuristic: a column with more levels is a detail, such as a product or a page
MAX_AMOUNT_COLUMNS = 3  # heuristic: each amount adds two features for each event type


@dataclass(frozen=True)
class LogFile:
    name: str
    open: SourceOpener


def create_log_file(path: Path, encoding: str) -> LogFile:
    """Return the log at `path`, named after its file."""
    name = " ".join(split_words(path.name.partition(".")[0]))
    return LogFile(name or "events", partial(open_table, path, [], encoding))


def infer_log_spec(
    file: LogFile, parse_options: ParseOptions, id_column: str | None, customer_index: CustomerIndex | None
) -> EventLogSpec:
    """Infer a log's columns from its first rows. Their formats are inferred later, from the whole file.

    `id_column` is the table's id column, if known. `customer_index` is None for a purchase log, which has no table.
    """
    source = file.open()
    cells = read_first_batch(source)[:INFERENCE_ROW_COUNT]
    texts = {name: to_categorical(cells[name]) for name in source.names}
    formats = guess_column_formats(cells, InferenceOptions(parse_options), source.assumes_decimal_point)
    log_id_column = _find_id_column(file.name, texts, id_column, customer_index)
    other_columns = [name for name in source.names if name != log_id_column]

    date_columns = [name for name in other_columns if formats[name].kind == "date"]
    if not date_columns:
        raise ChurnlabError(
            f"the log {file.name} has no date column among {format_list(other_columns)}. Add the date of each event.",
            code="log-without-dates",
        )
    categorical_columns = [
        name for name in other_columns if formats[name].kind == "categorical" and _has_few_levels(texts[name])
    ]
    numeric_columns = [name for name in other_columns if formats[name].kind == "numeric"]
    coded_type_columns = [
        name for name in numeric_columns if lexicon.EVENT_TYPE_SUBSTRING.matches(name) and is_code_name(name)
    ]
    named_type_columns = [
        name for name in (*categorical_columns, *coded_type_columns) if lexicon.EVENT_TYPE_SUBSTRING.matches(name)
    ]
    type_columns = (
        name
        for name in dict.fromkeys(named_type_columns + categorical_columns)
        if not _is_person_column(file, name, texts[name])
    )
    amounts = [name for name in numeric_columns if not (is_id_name(name) or lexicon.NON_ADDITIVE.matches(name))]
    return EventLogSpec(
        name=file.name,
        id=log_id_column,
        time=_choose_by_name(date_columns, lexicon.EVENT_TIME),
        # In a purchase log, every row is a purchase, regardless of its other columns.
        type_column=next(type_columns, None) if customer_index else None,
        amounts=[name for name in amounts if _is_amount(texts[name])][:MAX_AMOUNT_COLUMNS],
        formats={},
    )


def _has_few_levels(cells: CategoricalArray) -> bool:
    return len(set(mask_contacts(cells).levels)) <= MAX_EVENT_TYPES


def _is_person_column(file: LogFile, name: str, first_cells: CategoricalArray) -> bool:
    """Return whether the column `name` identifies people. Occasional contact details are masked on reading."""
    counts = {level: count for _, level, count in first_cells.iter_level_counts() if level}
    if 2 * sum(count for level, count in counts.items() if contains_contact(level)) > sum(counts.values()):
        return True
    if lexicon.EVENT_TYPE.matches(name):  # `Password Reset` has the form of a full name
        return False
    if is_person_column_name(name):
        return True
    levels = _read_levels(file, name)
    if lexicon.PERSON_NAME.matches(name):  # a bare `name` may hold `page_view` as well as `Ada`
        return any(map(str.istitle, levels)) or contains_full_names(levels)
    return contains_full_names(levels)


def _read_levels(file: LogFile, name: str) -> list[str]:
    """Return the column's first distinct values from the whole log, since a sorted log's first rows hold few."""
    levels: set[str] = set()
    for cells in (cells for chunk in file.open().chunks for cells in chunk()):
        levels.update(filter(None, mask_contacts(to_categorical(cells[name])).levels))
        if len(levels) >= MAX_INSPECTED_LEVELS:
            break
    return sorted(levels)


def _choose_by_name(names: Sequence[str], pattern: lexicon.NamePattern) -> str:
    return next((name for name in names if pattern.matches(name)), names[0])


def _is_amount(cells: CategoricalArray) -> bool:
    """Return False for a row counter, whose values are distinct integers."""
    is_unique = len(cells.levels) == len(cells.codes)
    return not (is_unique and all(str(level).isdigit() for level in cells.levels[:MAX_EVENT_TYPES]))


def _find_id_column(
    log_name: str, texts: dict[str, CategoricalArray], id_column: str | None, customer_index: CustomerIndex | None
) -> str:
    """Find the log's id column: by the table's `id_column`, by a customer-like name, or by matching ids."""
    if id_column and (same_name := match_column(id_column, list(texts))):
        return same_name
    ranks = {name: rank for name in texts if (rank := get_entity_rank(name)) is not None}
    if customer_index is None:
        if not ranks:
            raise ChurnlabError(
                f"the id column of {log_name} is unknown. Set data.id (or --id) to one of: {format_list(texts)}.",
                code="log-id-unknown",
            )
        return min(ranks, key=lambda name: ranks[name])
    match_shares = {name: np.mean(customer_index.find_customers(text.levels) >= 0) for name, text in texts.items()}
    repeating = [name for name in texts if 1 < len(texts[name].levels) < len(texts[name].codes) and match_shares[name]]
    plausible = [name for name in ranks if match_shares[name]] or repeating
    if not plausible:
        raise ChurnlabError(
            f"no column of the log {log_name} holds the table's ids. Add a column named {id_column!r}.",
            code="log-id-not-found",
        )
    return max(plausible, key=lambda name: match_shares[name] * len(texts[name].levels))


def match_log_files(logs: Sequence[EventLogSpec], files: Sequence[LogFile]) -> list[LogFile]:
    """Return a distinct file for each of `logs`, matched by name, or else by columns, or else by order."""
    unused_files, files_by_log = list(files), {}
    for matches_name in (str.__eq__, str.startswith):
        for log in sorted(logs, key=lambda log: -len(log.name)):  # usage_web.csv is not for the log `usage`
            named_files = [
                file for file in _filter_compatible_files(log, unused_files) if matches_name(file.name, log.name)
            ]
            if named_files and log.name not in files_by_log:
                files_by_log[log.name] = unused_files.pop(unused_files.index(named_files[0]))
    for log in (log for log in logs if log.name not in files_by_log):
        compatible_files, has_equal_counts = (
            _filter_compatible_files(log, unused_files),
            len(unused_files) == len(logs) - len(files_by_log),
        )
        if not compatible_files or (len(compatible_files) > 1 and not has_equal_counts):
            raise ChurnlabError(
                f"the model needs the log {log.name}, with the columns {format_list(log.columns)}. "
                "Pass it with --events.",
                code="log-required",
            )
        files_by_log[log.name] = unused_files.pop(unused_files.index(compatible_files[0]))
    return [files_by_log[log.name] for log in logs]


def _filter_compatible_files(log: EventLogSpec, files: Sequence[LogFile]) -> list[LogFile]:
    return [file for file in files if len(match_columns(log.columns, file.open().names)) == len(log.columns)]
