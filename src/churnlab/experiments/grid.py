"""Parsing and validating the parameter grid of a sweep."""

import json
import re
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from churnlab.core import paths
from churnlab.core.config import Settings, format_setting, parse_yaml, validate_params
from churnlab.core.exceptions import ChurnlabError
from churnlab.experiments.pipeline import RawParams
from churnlab.io.source import check_source

MAX_POINT_COUNT = 1000  # heuristic: a larger grid is more likely a mistake than intended
# Heuristic limits, in characters. A name becomes a file name under .git, and must fit a column of the leaderboard.
MAX_NAME_PART_LENGTH, MAX_NAME_LENGTH = 40, 100
PATH_KEYS = "data.file", "data.url", "history.events"  # Only the last path component goes into a name.
UNSAFE_NAME_PATTERN = re.compile(r"([^\w.-]|\.\.+|\.lock)+")


@dataclass(frozen=True)
class GridPoint:
    """One combination of the swept values."""

    overrides: Settings  # the swept values, by dotted key
    params: RawParams  # all of params.yaml, with the overrides applied

    @property
    def name(self) -> str:
        """A name such as C-0.1_solver-lbfgs, which is safe in a shell and as a git ref."""
        parts = []
        for key, value in self.overrides.items():
            text = format_setting(list(value) if isinstance(value, dict) else value)
            text = (text.rpartition("/")[2] if key in PATH_KEYS else text).strip("[]") or "none"
            part = UNSAFE_NAME_PATTERN.sub("-", f"{key.partition('.')[2]}-{text}")
            parts.append(part[:MAX_NAME_PART_LENGTH].rstrip(".-"))
        return "_".join(parts)[:MAX_NAME_LENGTH].rstrip(".")


def build_grid(arguments: list[str], params_text: str) -> list[GridPoint]:
    """Return the Cartesian product of `arguments`, each of the form SECTION.KEY=V1,V2,...

    Each point overrides `params_text`, the content of params.yaml. Its params and data source are validated.
    """
    axes = _parse_axes(arguments)
    point_count = prod(map(len, axes.values()))
    if point_count > MAX_POINT_COUNT:
        raise ChurnlabError(
            f"the grid has {point_count:,} points; expected at most {MAX_POINT_COUNT:,}. Use fewer values.",
            code="grid-too-large",
        )

    base_params = parse_yaml(params_text, paths.PARAMS.name)
    points = [_create_point(base_params, dict(zip(axes, values, strict=True))) for values in product(*axes.values())]
    sources = {json.dumps(point.params["data"], default=str): validate_params(point.params).data for point in points}
    for data in sources.values():
        check_source(data)
    return points


def _parse_axes(arguments: list[str]) -> dict[str, list[Any]]:
    """Return the distinct values of each swept key."""
    axes: dict[str, list[Any]] = {}
    for argument in arguments:
        key, _, values_text = argument.partition("=")
        values = parse_yaml(f"[{values_text}]", argument)
        if key.count(".") != 1 or not values:
            raise ChurnlabError(
                f"invalid grid argument {argument!r}. Expected SECTION.KEY=V1,V2,..., such as train.C=0.1,1.",
                code="invalid-grid",
            )
        if key in axes:
            raise ChurnlabError(
                f"{key} occurs twice in the grid. List its values once, separated by commas.", code="repeated-grid-key"
            )
        axes[key] = list({repr(value): value for value in values}.values())
    return axes


def _create_point(base_params: RawParams, overrides: Settings) -> GridPoint:
    params = {section: dict(values) for section, values in base_params.items()}
    for key, value in overrides.items():
        section, name = key.split(".")
        params.setdefault(section, {})[name] = value
    return GridPoint(overrides, params)
