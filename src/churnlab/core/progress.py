"""Progress reporting for long operations. It is silent unless a stage or a command installs a listener."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ProgressTask:
    """The description of a progress bar. `total` is in `unit`s, or None if it is unknown."""

    label: str
    unit: str
    total: int | None = None
    get_size: Callable[[Any], int] = lambda item: 1  # the number of units in an item


progress_listener: ContextVar[Callable[[Iterable[Any], ProgressTask], Iterator[Any]] | None] = ContextVar(
    "listener", default=None
)


def track_progress[T](items: Iterable[T], task: ProgressTask) -> Iterable[T]:
    """Return `items`, wrapped so that iteration reports progress to the listener, if there is one."""
    listener = progress_listener.get()
    return listener(items, task) if listener else items
