"""Who is leaving, and why: a readable, reproducible churn model."""

import sys
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

# pip checks too, but not when newer code arrives by `git pull` or `churnlab upgrade`. The Makefile imports this.
if sys.version_info < (3, 14):  # noqa: UP036
    sys.exit(
        f"error: churnlab needs Python 3.14 or later, and {sys.executable} is {sys.version.split()[0]}. "
        "Delete any .venv, then run `make run PYTHON=python3.14`."
    )

from churnlab.core.exceptions import ChurnlabError

# Imports wait until they are needed, so that a stage pays only for what it uses.
if TYPE_CHECKING:
    from churnlab.scoring.classifier import ChurnClassifier
    from churnlab.scoring.frame_scoring import LoadedModel

__all__ = ["ChurnClassifier", "ChurnlabError", "load_model"]


def load_model(path: str | PathLike[str] = "models/model.json") -> LoadedModel:
    """Open a model file. `load_model(path).predict_proba(frame)` scores a table, and `.explain(frame)` says why."""
    from churnlab.scoring.frame_scoring import load_model

    return load_model(Path(path))


def __getattr__(name: str) -> Any:
    if name != "ChurnClassifier":
        raise AttributeError(f"module 'churnlab' has no attribute {name!r}")
    from churnlab.scoring.classifier import ChurnClassifier

    return ChurnClassifier
