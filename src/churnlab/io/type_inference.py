"""Inference of each column's kind (numeric, date or categorical), style and unit from the statistics of its cells."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from churnlab.core.config import ParseOptions
from churnlab.core.text import pluralize
from churnlab.data import lexicon
from churnlab.data.column_format import (
    DEFAULT_FIRST_YEAR,
    FLAG_UNIT,
    FRACTION_UNIT,
    ColumnFormat,
    ColumnKind,
    FormatStyle,
)
from churnlab.io.column_statistics import AMBIGUOUS_TAGS, STYLES, CellStatistics, CellTag
from churnlab.io.date_parsing import convert_numbers_to_days, infer_first_year, infer_monthly_date_style
from churnlab.io.units import MAGNITUDE_SUFFIX, get_conversion_factor, infer_column_unit

# Heuristic: a column of numbers or dates may have this many distinct texts, such as "Never", at any frequency.
MAX_DISTINCT_TEXTS = 5
MAX_DISTINCT_UNITS = 5  # Heuristic: with more, the apparent units are ordinary words, as in street addresses.
MAX_UNPARSED_SHARE = 0.1  # Heuristic: a low-cardinality column with more text, relative to its numbers, is categorical.
# Heuristic: in a low-cardinality column, a text that is this frequent is a level and not a data entry error.
MIN_LEVEL_COUNT, MIN_LEVEL_SHARE = 10, 0.02
MIN_STYLE_SHARE = 0.05  # Heuristic: this share of cells separates a change of export format from isolated errors.
MAX_MAGNITUDE = 1e100  # The square of a value must not overflow a float64.


@dataclass(frozen=True)
class InferenceOptions:
    """What is known about the formats before the table is read."""

    parse_options: ParseOptions
    categorical_columns: frozenset[str] = frozenset()  # columns that are categorical whatever they contain
    trained_formats: Mapping[str, ColumnFormat] = field(default_factory=dict)  # the model's formats, when scoring
    required_kinds: Mapping[str, ColumnKind] = field(default_factory=dict)  # of columns without a trained format


@dataclass(frozen=True)
class InferredColumn:
    """A column's inferred format, and the statistics that it was inferred from."""

    name: str
    format: ColumnFormat
    statistics: CellStatistics

    def needs_reparsing(self, guessed_format: ColumnFormat) -> bool:
        """Return whether cells that were parsed with `guessed_format` have other values under the inferred format."""
        kind, statistics = self.format.kind, self.statistics
        if kind != guessed_format.kind or kind == "categorical":
            return kind != guessed_format.kind
        # The fast path does not count ambiguous cells, so any observed style implies that there may be some.
        depends_on_style = bool(statistics.tag_counts[AMBIGUOUS_TAGS[kind]] or statistics.get_observed_styles(kind))
        second_style = STYLES[kind][1]
        return (
            (depends_on_style and (self.format.style == second_style) != (guessed_format.style == second_style))
            or (bool(statistics.unit_counts) and self.format.unit != guessed_format.unit)
            or self.format.first_year != guessed_format.first_year
        )

    @property
    def ambiguity(self) -> str | None:
        """The error message if the parsed values must not be used. It is stored, so it quotes no cell."""
        if self.format.kind == "categorical":
            return None
        return self._describe_style_error() or (self._describe_scale_error() if self.format.kind == "numeric" else None)

    def _describe_style_error(self) -> str | None:
        kind = self.format.kind
        example = self.statistics.examples.get(AMBIGUOUS_TAGS[kind])
        if self.format.style or not example:
            return None
        if kind == "date":
            details = "may be day-first or month-first. Set data.dates (or --dates) to day-first or month-first"
        else:
            details = (
                "may have a decimal or a thousands separator, as in 1,234. "
                "Set data.decimal (or --decimal) to point or comma"
            )
        cause = "it mixes both styles, and " if len(self.statistics.get_observed_styles(kind)) == 2 else ""
        return f"{self.name!r} has an ambiguous format: {cause}data row {example.row_index + 1:,} {details}."

    def _describe_scale_error(self) -> str | None:
        if max(map(abs, self.statistics.number_sample), default=0) > MAX_MAGNITUDE:
            return f"{self.name!r} has a value beyond ±1e100. Delete the value, or add the column to features.exclude."
        if self.unconverted_unit:
            return f"{self.name!r} mixes units that cannot be converted. Use one unit, or add it to features.exclude."
        return None

    @property
    def unconverted_unit(self) -> str | None:
        """A unit that occurs in the column and cannot be converted to the column's unit."""
        units = sorted(self.statistics.unit_counts)
        return next((unit for unit in units if get_conversion_factor(unit, self.format.unit, self.name) is None), None)

    @property
    def unparsed_warning(self) -> str | None:
        """The warning about cells that could not be parsed. It quotes a customer's cell, so it must not be stored."""
        statistics, kind = self.statistics, self.format.kind
        tags: list[CellTag] = ["text"] if kind == "date" else ["text", "date"]
        count = sum(statistics.tag_counts[tag] for tag in tags)
        if not count or (kind == "categorical" and statistics.tag_counts["number"] <= count):
            return None
        example = min((statistics.examples[tag] for tag in tags if tag in statistics.examples), default=None)
        location = f", first {example.text!r} in data row {example.row_index + 1:,}" if example else ""
        treatment = "The column is treated as categorical" if kind == "categorical" else "They are treated as missing"
        return (
            f"{self.name!r} has {pluralize(count, 'cell')} that cannot be parsed as "
            f"{'a date' if kind == 'date' else 'a number'}{location}. {treatment}; correct the cells if that is wrong."
        )


def infer_columns(
    statistics: Mapping[str, CellStatistics], options: InferenceOptions, assumes_decimal_point: bool
) -> dict[str, InferredColumn]:
    """Return the inferred format of each column in `statistics`.

    If `assumes_decimal_point`, an ambiguous number has a decimal point unless something else determines its style.
    """
    formats = {name: _infer_base_format(name, statistics[name], options) for name in statistics}
    for kind in STYLES:
        statistics_of_kind = {name: statistics[name] for name in statistics if formats[name].kind == kind}
        for name, style in _infer_styles(kind, statistics_of_kind, options, assumes_decimal_point).items():
            formats[name] = replace(formats[name], style=style)
    return {name: InferredColumn(name, formats[name], statistics[name]) for name in statistics}


def infer_column_kind(name: str, statistics: CellStatistics) -> ColumnKind:
    """Return the column's kind. A column of numbers is a date column only if `name` also indicates dates."""
    counts = statistics.tag_counts
    number_count, date_count, text_count = counts["number"], counts["date"], counts["text"]
    may_be_dates = not statistics.number_sample or has_numeric_dates(statistics)
    has_few_texts = len(statistics.text_sample) <= MAX_DISTINCT_TEXTS
    if date_count and may_be_dates and (date_count + number_count > text_count or has_few_texts):
        return "date"
    if date_count > number_count + text_count:
        return "date"
    if not number_count or _has_categorical_units(statistics) or not _is_mostly_numeric(statistics):
        return "categorical"
    return "date" if may_be_dates and lexicon.DATE.matches(name) else "numeric"


def has_numeric_dates(statistics: CellStatistics) -> bool:
    """Return whether the column has numbers, and each sampled number may encode a date."""
    return (
        bool(statistics.number_sample)
        and not np.isnan(convert_numbers_to_days(np.array([*statistics.number_sample]))).any()
    )


def _has_categorical_units(statistics: CellStatistics) -> bool:
    """Return whether the units indicate levels, as in `1 month`, `1 year` and `2 years`, or in `6M` and `12M`."""
    if statistics.has_many_numbers:
        return len(statistics.unit_counts) > MAX_DISTINCT_UNITS
    return (
        len(statistics.unit_counts) > 1 or statistics.unit_counts[MAGNITUDE_SUFFIX] == statistics.tag_counts["number"]
    )


def _is_mostly_numeric(statistics: CellStatistics) -> bool:
    counts = statistics.tag_counts
    number_count, unparsed_count = counts["number"], counts["text"] + counts["date"]
    if statistics.has_many_numbers:
        return unparsed_count <= number_count or len(statistics.text_sample) <= MAX_DISTINCT_TEXTS
    # For example, "Unlimited" is a level in a column of 5, 10 and 20.
    is_level = unparsed_count >= max(MIN_LEVEL_COUNT * len(statistics.text_sample), MIN_LEVEL_SHARE * number_count)
    is_rare = unparsed_count < number_count and unparsed_count <= max(2, MAX_UNPARSED_SHARE * number_count)
    return is_rare and not is_level


def _infer_base_format(name: str, statistics: CellStatistics, options: InferenceOptions) -> ColumnFormat:
    """Infer every field of the format except the style, which depends on the other columns."""
    if trained_format := options.trained_formats.get(name):
        if trained_format.kind != "date" or trained_format.first_year != DEFAULT_FIRST_YEAR:
            return trained_format
        return replace(trained_format, first_year=infer_first_year(name, statistics.two_digit_year_counts))
    kind = (
        "categorical"
        if name in options.categorical_columns
        else options.required_kinds.get(name) or infer_column_kind(name, statistics)
    )
    if kind == "date":
        return ColumnFormat(kind, first_year=infer_first_year(name, statistics.two_digit_year_counts))
    return ColumnFormat(kind, unit=_infer_unit(statistics)) if kind == "numeric" else ColumnFormat(kind)


def _infer_unit(statistics: CellStatistics) -> str:
    if unit := infer_column_unit(statistics.unit_counts, statistics.tag_counts["number"]):
        return unit
    if statistics.number_sample <= {0, 1}:
        return FLAG_UNIT
    return FRACTION_UNIT if max(map(abs, statistics.number_sample)) <= 1 else ""


def _can_override_training(statistics: CellStatistics, kind: ColumnKind, style: FormatStyle) -> bool:
    """Return whether enough cells require `style` to override the trained one. One error must not rescale the rest."""
    counts = statistics.tag_counts
    is_isolated = counts[style] == 1 and counts[AMBIGUOUS_TAGS[kind]] > 0
    return counts[style] >= MIN_STYLE_SHARE * counts["date" if kind == "date" else "number"] and not is_isolated


def _infer_styles(
    kind: ColumnKind, statistics: Mapping[str, CellStatistics], options: InferenceOptions, assumes_decimal_point: bool
) -> dict[str, FormatStyle | None]:
    """Return the style of each column of `kind`, or None where nothing determines it.

    In order of precedence, a style comes from the column's cells, the user's setting, training, and the other columns.
    """
    setting = options.parse_options.dates if kind == "date" else options.parse_options.decimal
    observed = {name: statistics[name].get_observed_styles(kind) for name in statistics}
    trained_styles = {
        name: options.trained_formats[name].style for name in statistics if name in options.trained_formats
    }
    for name in filter(trained_styles.get, trained_styles):
        observed[name] = {style for style in observed[name] if _can_override_training(statistics[name], kind, style)}
    # If a column's style differs from its trained style, the export format has changed.
    changed_styles = {
        style
        for name, trained_style in trained_styles.items()
        if trained_style and trained_style not in observed[name]
        for style in observed[name]
    }
    # Date styles are not shared between columns, since one file can mix both.
    file_styles = set().union(*observed.values()) if kind == "numeric" else set()

    styles: dict[str, FormatStyle | None] = {}
    for name, column_statistics in statistics.items():
        if len(observed[name]) == 1:
            (styles[name],) = observed[name]
        elif setting != "auto":
            styles[name] = cast(FormatStyle, setting)
        elif trained_styles.get(name):
            styles[name] = next(iter(changed_styles)) if len(changed_styles) == 1 else trained_styles[name]
        elif kind == "date" and (monthly_style := infer_monthly_date_style(column_statistics.ambiguous_dates)):
            styles[name] = monthly_style
        elif file_styles:
            styles[name] = next(iter(file_styles)) if len(file_styles) == 1 else None
        elif kind == "numeric" and assumes_decimal_point and column_statistics.tag_counts["ambiguous number"]:
            styles[name] = "point"
        else:
            styles[name] = None
    return styles
