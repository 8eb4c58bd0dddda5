"""The stage definitions in dvc.yaml."""

import re
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from churnlab.core import paths
from churnlab.core.config import parse_yaml
from churnlab.core.exceptions import ChurnlabError

type RawParams = dict[str, Any]  # the parsed content of params.yaml, by section and then by key


@dataclass(frozen=True)
class Stage:
    """One stage of dvc.yaml. `deps` may contain `${section.key}` placeholders."""

    name: str
    cmd: str
    deps: list[str]
    params: list[str]
    cached_outs: list[str]  # stored in DVC's cache
    git_outs: list[str]  # declared with `cache: false`, and so committed to git

    @property
    def script(self) -> str:
        return f"src/{self.name}.py"

    @property
    def outs(self) -> list[str]:
        return sorted(self.cached_outs + self.git_outs)

    def resolve_deps(self, params: RawParams) -> list[str]:
        """Return the sorted dependency paths, with each placeholder replaced by its value in `params`."""
        return sorted(
            {re.sub(r"\$\{(.+?)\}", lambda match: str(_get_param(params, match[1])), dep) for dep in self.deps}
        )

    def resolve_params(self, params: RawParams) -> dict[str, Any]:
        """Return the value in `params` of each key that this stage declares."""
        return {key: _get_param(params, key) for key in sorted(self.params)}


def load_stages() -> list[Stage]:
    """Return every stage in the working directory's dvc.yaml, including those that the user has added."""
    document = parse_yaml(paths.PIPELINE.read_bytes(), paths.PIPELINE.name)
    try:
        return [_parse_stage(name, fields) for name, fields in document["stages"].items()]
    except LookupError, TypeError, AttributeError:
        raise ChurnlabError(
            "dvc.yaml is corrupt. Restore it with `git checkout HEAD -- dvc.yaml`.", code="damaged-pipeline"
        ) from None


def load_builtin_stages(names: list[str]) -> list[Stage]:
    """Return the stages `names`, after checking that they have their default order and commands.

    Workers run each stage's script directly, which is equivalent only to the default command.
    """
    stages = [stage for stage in load_stages() if stage.name in names]
    if [(stage.name, stage.cmd) for stage in stages] != [(name, f"python src/{name}.py") for name in names]:
        raise ChurnlabError(
            "dvc.yaml has modified stages or commands; expected churnlab's defaults. Use `dvc exp run` instead.",
            code="modified-pipeline",
        )
    return stages


def _parse_stage(name: str, fields: dict[str, Any]) -> Stage:
    is_cached: dict[str, bool] = {}
    for out in [*fields.get("outs", []), *fields.get("metrics", []), *fields.get("plots", [])]:
        options_by_path = {out: {}} if isinstance(out, str) else out
        is_cached |= {path: options.get("cache", True) for path, options in options_by_path.items()}
    cached_outs = [path for path in is_cached if is_cached[path]]
    git_outs = [path for path in is_cached if not is_cached[path]]
    return Stage(name, fields.get("cmd", ""), fields.get("deps", []), fields.get("params", []), cached_outs, git_outs)


def _get_param(params: RawParams, key: str) -> Any:
    try:
        return reduce(getitem, key.split("."), params)
    except KeyError:
        raise ChurnlabError(
            f"dvc.yaml depends on {key}, which is missing from params.yaml. Add it there.", code="missing-param"
        ) from None
