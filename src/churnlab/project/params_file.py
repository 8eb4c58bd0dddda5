"""Locating a project, and reading and editing its params.yaml."""

import io
from pathlib import Path

from ruamel.yaml import YAML, CommentedMap, RoundTripRepresenter

from churnlab.core import paths
from churnlab.core.config import Settings, load_params
from churnlab.core.exceptions import ChurnlabError

MAX_LINE_WIDTH = 1000  # arbitrary, but large enough that ruamel does not fold long values


def find_project_root(path: Path) -> Path | None:
    """Return the nearest directory, at or above `path`, that has dvc.yaml and params.yaml, or None."""
    for directory in (path, *path.parents):
        if (directory / paths.PIPELINE).is_file() and (directory / paths.PARAMS).is_file():
            return directory
    return None


def get_project_root() -> Path:
    """Return the root of the project that contains the working directory. Raise ChurnlabError if there is none."""
    if root := find_project_root(Path.cwd()):
        return root
    raise ChurnlabError(
        "the working directory is not in a churnlab project. Change to one, or create one with `churnlab init`.",
        code="not-in-project",
    )


def read_params_text() -> str:
    """Validate the working directory's params.yaml, and return its text."""
    load_params(paths.PARAMS)
    return paths.PARAMS.read_text("utf-8")


class _ParamsRepresenter(RoundTripRepresenter):
    """Writes `null` explicitly, and never writes aliases. A subclass, because ruamel stores such rules by class."""

    def ignore_aliases(self, data: object) -> bool:
        return True


_ParamsRepresenter.add_representer(
    type(None), lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null")
)


def apply_settings(params_text: str, settings: Settings) -> str:
    """Return `params_text` with the values of `settings` (by dotted key), preserving its comments."""
    yaml, stream = YAML(), io.StringIO()
    yaml.Representer = _ParamsRepresenter
    yaml.width = MAX_LINE_WIDTH
    document = yaml.load(params_text)
    for key, value in settings.items():
        section_name, name = key.split(".")
        section = document.setdefault(section_name, CommentedMap())
        if section and name not in section:
            # Insert before the last key, because ruamel attaches the empty line after a section to that key.
            section.insert(len(section) - 1, name, value)
        section[name] = value
    yaml.dump(document, stream)
    return stream.getvalue()
