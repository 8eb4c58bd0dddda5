"""The schema of params.yaml, and its parsing and validation."""

import math
from collections.abc import Mapping
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.paths import EVENTS

type Settings = dict[str, Any]  # keyed by dotted name, such as train.C
Solver = Literal["newton", "gd", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"]


def _coerce_to_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float | date) else value


def _coerce_to_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Name = Annotated[str, BeforeValidator(_coerce_to_text), Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(_coerce_to_list)]
NonEmptyNames = Annotated[Names, Field(min_length=1)]
Proportion = Annotated[float, Field(gt=0, lt=1, strict=True)]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]
NonNegativeInt = Annotated[int, Field(ge=0, strict=True)]
DayCount = Annotated[int, Field(ge=1, le=3650, strict=True)]
FloatOrInfinity = Annotated[float, BeforeValidator(lambda value: math.inf if value == "inf" else value)]


def _define_field(default: Any, expected: str, **constraints: Any) -> Any:
    """Return a pydantic field. `expected` describes the valid values, and follows "Expected" in error messages."""
    return Field(default, description=expected, **constraints)


class ParamsSection(BaseModel):
    """An immutable mapping of params.yaml that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ParseOptions(ParamsSection):
    """Overrides for the parts of a file's format that cannot be inferred from its content."""

    encoding: str = _define_field("auto", "auto or the name of an encoding")
    decimal: Literal["auto", "point", "comma"] = _define_field("auto", "auto, point or comma")
    dates: Literal["auto", "day-first", "month-first"] = _define_field("auto", "auto, day-first or month-first")

    @model_validator(mode="after")
    def _check_encoding(self) -> Self:
        try:
            if self.encoding != "auto":
                "text".encode(self.encoding).decode(self.encoding, "replace")  # rot13 and hex are codecs too
        except LookupError, ValueError:
            raise ValueError(
                f"data.encoding is {self.encoding!r}. Expected auto or a text encoding, such as utf-8 or cp1252."
            ) from None
        return self


class DataParams(ParseOptions):
    file: Name = _define_field("data/sample.csv", "the path of a file or directory")
    url: str | None = _define_field(None, "a URL or null")
    query: Name | None = _define_field(None, "a SQL query or null")
    sha256: Name | None = _define_field(None, "64 hexadecimal digits or null", pattern="^[0-9a-fA-F]{64}$")
    target: Name = _define_field("churn", "a column name")
    positive: Literal["auto"] | NonEmptyNames = _define_field("auto", "auto, a label or a list of labels")
    id: Name | None = _define_field("auto", "auto, a column name or null")
    as_of: Name = _define_field("auto", "auto, a date such as '2024-12-31', or a column name")
    where: Name | None = _define_field(None, "a SQL condition or null")

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if self.url and self.query:
            raise ValueError("data.url and data.query are both set. Expected at most one. Set the other to null.")
        return self

    @property
    def is_fetched(self) -> bool:
        """Whether the table comes from data.url or data.query, in which case data.file is not read."""
        return bool(self.url or self.query)


class HistoryParams(ParamsSection):
    start: Name | None = _define_field(None, "a column name or null")
    horizon: DayCount | None = _define_field(None, "null or an integer number of days, from 1 to 3650")
    inactive: DayCount | None = _define_field(None, "null or an integer number of days, from 1 to 3650")
    events: Names = _define_field([], "a list of files in data/events/, or []")

    @model_validator(mode="after")
    def _check_logs(self) -> Self:
        if self.inactive and (self.start or self.events or self.horizon not in (None, self.inactive)):
            raise ValueError(
                f"history.inactive is {self.inactive}, which selects a purchase log and sets its horizon. "
                "Expected history.start, history.events and history.horizon to be unset."
            )
        for log_path in map(Path, self.events):
            if ".." in log_path.parts or not log_path.is_relative_to(EVENTS):
                raise ValueError(
                    f"history.events lists {log_path}. Expected a path in {EVENTS}/, which DVC tracks. Move the file."
                )
        return self


class FeatureParams(ParamsSection):
    columns: Literal["auto"] | NonEmptyNames = _define_field("auto", "auto or a list of column names")
    include: Names = _define_field([], "a list of column names, or []")
    exclude: Names = _define_field([], "a list of column names, or []")
    categorical: Names = _define_field([], "a list of column names, or []")
    derived: Annotated[dict[Name, Name], BeforeValidator(lambda value: {} if value is None else value)] = _define_field(
        {}, "{}, or a line for each new column, as in `per_month: total / months`"
    )


class SplitParams(ParamsSection):
    test_size: Proportion = _define_field(0.2, "a number between 0 and 1, such as 0.2")
    seed: NonNegativeInt = _define_field(4, "an integer from 0 to 4294967295", lt=2**32)
    stratify: bool = _define_field(True, "true or false")
    by_date: Name | None = _define_field(None, "a date column or null")


class TrainParams(ParamsSection):
    C: Literal["auto"] | Annotated[FloatOrInfinity, Field(ge=1e-12, strict=True)] = _define_field(
        "auto", "auto, a number above 0, or inf"
    )
    solver: Solver = _define_field("newton", "one of " + ", ".join(get_args(Solver)))
    rules: NonNegativeInt = _define_field(25, "an integer from 0 to 200", le=200)
    prune: Proportion | None = _define_field(None, "null or a significance level between 0 and 1, such as 0.05")
    learning_rate: NonNegativeFloat = _define_field(0.5, "a number above 0", gt=0)
    epochs: NonNegativeInt = _define_field(2000, "an integer above 0", gt=0)


class EvaluateParams(ParamsSection):
    threshold: Literal["auto", "f1", "profit"] | Proportion = _define_field(
        "auto", "auto, f1, profit, or a number between 0 and 1"
    )


class CampaignParams(ParamsSection):
    contact_cost: NonNegativeFloat | None = _define_field(None, "null or a number, 0 or more")
    save_rate: Annotated[NonNegativeFloat, Field(gt=0, le=1)] | None = _define_field(
        None, "null or a proportion above 0, up to 1"
    )
    customer_value: NonNegativeFloat | str | None = _define_field(None, "null, a column name, or a number, 0 or more")
    holdout_seed: NonNegativeInt = _define_field(0, "an integer, 0 or more")

    @property
    def is_complete(self) -> bool:
        """Whether all the settings that a profit estimate needs are set."""
        return None not in (self.contact_cost, self.save_rate, self.customer_value)


class Params(ParamsSection):
    data: DataParams = Field(default_factory=DataParams)
    history: HistoryParams = Field(default_factory=HistoryParams)
    features: FeatureParams = Field(default_factory=FeatureParams)
    split: SplitParams = Field(default_factory=SplitParams)
    train: TrainParams = Field(default_factory=TrainParams)
    evaluate: EvaluateParams = Field(default_factory=EvaluateParams)
    campaign: CampaignParams = Field(default_factory=CampaignParams)

    @model_validator(mode="after")
    def _check_profit_threshold(self) -> Self:
        if self.evaluate.threshold == "profit" and not self.campaign.is_complete:
            raise ValueError(
                "evaluate.threshold is profit, which requires campaign.contact_cost, save_rate and customer_value. "
                "Set all three."
            )
        return self


def parse_yaml(text: str | bytes, name: str) -> Any:
    """Parse `text` as YAML 1.2, as DVC does: `1e-3` is a number and `Yes` is a string.

    `name` identifies the source in error messages.
    """
    try:
        return YAML(typ="safe").load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        if mark and mark.index >= len(text):  # an error at the end of the input means an unclosed construct
            mark = getattr(error, "context_mark", mark)
        location = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", "unreadable text")
        raise ChurnlabError(
            f"{name} is not valid YAML{location}: {problem}. Check its quotes and indentation.", code="invalid-yaml"
        ) from None
    except (ValueError, RecursionError) as error:  # YAML parses 2024-13-45 as a date
        raise ChurnlabError(
            f"{name} contains an invalid value ({error}). Correct it, or quote it to make it a string.",
            code="invalid-yaml",
        ) from None


def flatten_params(values: Mapping[str, Any]) -> Settings:
    """Return the sections of `values` as one mapping, keyed by dotted name."""
    settings: Settings = {}
    for name, value in values.items():
        settings |= (
            {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, Mapping) else {name: value}
        )
    return settings


def get_default_settings() -> Settings:
    """Return the default of every key, by dotted name."""
    return flatten_params(Params().model_dump())


def format_setting(value: object) -> str:
    """Return `value` in the syntax of params.yaml."""
    if isinstance(value, list):
        return f"[{', '.join(map(format_setting, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{key}: {item}' for key, item in value.items()))}}}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def load_params(path: Path) -> Params:
    """Read and validate a params file."""
    return validate_params(parse_yaml(path.read_bytes(), str(path)))


def validate_params(values: Any) -> Params:
    """Return the parsed YAML `values` as Params, or raise an error with a line for each invalid key."""
    try:
        return Params.model_validate(values)
    except ValidationError as error:
        raise ChurnlabError(
            "\n".join(dict.fromkeys(_describe_validation_error(item) for item in error.errors())), code="invalid-params"
        ) from None


def _describe_validation_error(problem: Any) -> str:
    path = [str(part) for part in problem["loc"][:2]]
    key = ".".join(path)
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    section: Any = Params.model_fields[path[0]].annotation if len(path) == 2 else Params
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        valid_keys = {name.lower(): name for name in section.model_fields}
        suggestions = get_close_matches(path[-1].lower(), valid_keys, n=1)
        remedy = (
            f"Did you mean {valid_keys[suggestions[0]]}?"
            if suggestions
            else f"Expected one of {', '.join(valid_keys.values())}."
        )
        return f"params.yaml has no key {key}. {remedy}"
    if len(path) < 2:
        return f"{key or 'params.yaml'} is not a mapping. Expected indented `key: value` lines."
    return f"{key} is {problem['input']!r}. Expected {section.model_fields[path[1]].description}."
