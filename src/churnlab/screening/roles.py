"""Assigning each column its role, from the settings and the detectors' results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from churnlab.core.config import DataParams, FeatureParams
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.data.column_format import ColumnKind
from churnlab.data.name_matching import find_column
from churnlab.data.parallel import parallel_map
from churnlab.data.row_batch import MIN_GROUP_SIZE, CategoricalArray, ColumnValues, RowBatch
from churnlab.data.schema import ExclusionReason, Role, ScreeningResult
from churnlab.io.table_source import TableSource
from churnlab.screening.entity_keys import EntityKeys
from churnlab.screening.identifiers import NEARLY_UNIQUE_RATIO, detect_identifier
from churnlab.screening.target_leakage import LeakageCandidate, detect_target_leakage

type ScreeningResults = dict[str, ScreeningResult | None]  # why each column is excluded, or None if it is usable

USAGE_DESCRIPTIONS = {
    "numeric": "used as an amount",
    "categorical": "used level by level",
    "date": "used as the days up to the as-of date",
}
MAX_ALWAYS_MERGED_LEVELS = 50  # heuristic: in a tiny sample, a categorical column can be nearly unique too


@dataclass(frozen=True)
class ColumnSettings:
    """The settings that name columns, resolved to the table's exact column names."""

    target: str
    id: str | None
    should_infer_id: bool  # whether data.id is auto
    listed: list[str] | None  # features.columns, unless that is auto
    included: list[str]
    excluded: list[str]
    categorical: list[str]
    derived: dict[str, list[str]]  # the source columns of each derived column

    @staticmethod
    def resolve(data: DataParams, features: FeatureParams, source: TableSource) -> ColumnSettings:
        """Return the validated settings for the columns of `source`."""

        def resolve_names(requested: Sequence[str], key: str) -> list[str]:
            return [find_column(name, source.names, f"features.{key}") for name in requested]

        settings = ColumnSettings(
            target=find_column(data.target, source.names, "data.target"),
            id=find_column(data.id, source.names, "data.id") if data.id and data.id != "auto" else None,
            should_infer_id=data.id == "auto",
            listed=None if features.columns == "auto" else resolve_names(features.columns, "columns"),
            included=resolve_names(features.include, "include"),
            excluded=resolve_names(features.exclude, "exclude"),
            categorical=resolve_names(features.categorical, "categorical"),
            derived=source.derived_inputs,
        )
        settings._validate()
        return settings

    @property
    def forced(self) -> list[str]:
        """The columns that are used regardless of their screening result."""
        return [*(self.listed or []), *self.included]

    def _validate(self) -> None:
        if self.id == self.target:
            raise ChurnlabError(
                f"data.id and data.target are both {self.target!r}. Set them to different columns.", code="id-is-target"
            )
        for key, names in (("columns", self.listed or []), ("include", self.included)):
            if conflicts := [name for name in names if name in (self.target, self.id, *self.excluded)]:
                raise ChurnlabError(
                    f"features.{key} lists {format_list(conflicts)}, which is also data.target, data.id or in "
                    "features.exclude. Remove it from one of these settings.",
                    code="conflicting-column-settings",
                )


def normalize_sample(sample: RowBatch) -> RowBatch:
    """Return `sample` as the detectors expect it: with equivalent levels merged, and numbers as float64."""
    return sample.with_columns(
        {
            name: _merge_levels(values) if isinstance(values, CategoricalArray) else sample.get_numeric(name)
            for name, values in sample.columns.items()
        }
    )


def _merge_levels(values: CategoricalArray) -> CategoricalArray:
    """Ids are not merged, since two that differ only in letter case are different customers."""
    is_id = len(values.levels) > max(MAX_ALWAYS_MERGED_LEVELS, NEARLY_UNIQUE_RATIO * len(values.codes))
    return values if is_id else values.merge_levels()


def screen_columns(
    sample: RowBatch, kinds: Mapping[str, ColumnKind], target: str, table_row_count: int
) -> ScreeningResults:
    """Test each column of a normalised `sample` for being empty, constant, an id or target leakage, in that order."""
    columns = [
        LeakageCandidate(name, values, kinds[name] == "date", sample.label, target)
        for name, values in sample.columns.items()
    ]
    return dict(zip(sample.columns, parallel_map(partial(_screen_column, table_row_count), columns), strict=True))


def _screen_column(table_row_count: int, column: LeakageCandidate) -> ScreeningResult | None:
    sampling_weight = table_row_count / len(column.label)
    non_missing_count = np.count_nonzero(~column.is_missing)
    if non_missing_count * sampling_weight < MIN_GROUP_SIZE:
        return ScreeningResult(ExclusionReason.EMPTY, "nearly empty" if non_missing_count else "empty")
    if _is_constant(column.values):
        return ScreeningResult(ExclusionReason.CONSTANT, "constant")
    identifier = None if column.is_date else detect_identifier(column.name, column.values, table_row_count)
    return identifier or detect_target_leakage(column)


def _is_constant(values: ColumnValues) -> bool:
    return len(values.levels) == 1 if isinstance(values, CategoricalArray) else bool((values == values[0]).all())


def assign_role(
    name: str, kind: ColumnKind, result: ScreeningResult | None, entity_keys: EntityKeys, settings: ColumnSettings
) -> tuple[Role, ScreeningResult]:
    """Return the column's role and the reason for it. `settings` take precedence over the screening `result`."""
    if name == settings.target:
        return "target", ScreeningResult(ExclusionReason.SETTING, "data.target")
    if name == settings.id:
        return "id", ScreeningResult(ExclusionReason.SETTING, "data.id")
    if name in settings.forced:
        key = "include" if name in settings.included else "columns"
        return kind, ScreeningResult(ExclusionReason.SETTING, f"in features.{key}")
    if settings.should_infer_id and name == entity_keys.id:
        return "id", ScreeningResult(ExclusionReason.PERSON, "names the customer")
    if settings.listed is not None:
        return "excluded", ScreeningResult(ExclusionReason.SETTING, "not in features.columns")
    if name in settings.excluded:
        return "excluded", ScreeningResult(ExclusionReason.SETTING, "in features.exclude")
    if result:
        return "excluded", result
    if name in entity_keys.repeating:
        return "excluded", ScreeningResult(ExclusionReason.PERSON, "tells one person from another")
    return kind, ScreeningResult(ExclusionReason.USABLE, USAGE_DESCRIPTIONS[kind])
