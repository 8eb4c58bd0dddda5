"""Terminal output and process-wide settings. Only stage scripts and commands use this module."""

import atexit
import csv
import gc
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from io import TextIOWrapper

from churnlab.core import progress
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import sanitize_text

MMAP_THRESHOLD_BYTES = 32_000_000  # just under the 32 MiB limit of glibc's dynamic mmap threshold
GC_THRESHOLD = 100_000  # heuristic: at Python's default, the collector keeps traversing the imported modules
MAX_CSV_FIELD_LENGTH = 1 << 22  # above the table reader's cell limit, whose error message is clearer
PROGRESS_DELAY_SECONDS = 1  # heuristic: faster operations show no progress bar
SIGINT_EXIT_STATUS = 130  # the shell's convention: 128 + SIGINT


def print_message(message: str) -> None:
    """Print `message` to stdout, without control characters."""
    print(sanitize_text(message), flush=True)


def print_warning(message: str) -> None:
    """Print `message` to stderr as a warning, without control characters."""
    print(f"warning: {sanitize_text(message)}", file=sys.stderr, flush=True)


@contextmanager
def run_as_program() -> Iterator[None]:
    """Enable progress bars, and turn errors that the user can fix into an exit message without a traceback."""
    _tune_process()
    token = progress.progress_listener.set(_show_progress_bar)
    try:
        yield
    except ChurnlabError as error:
        raise SystemExit(f"error: {sanitize_text(str(error))}") from error
    except OSError as error:
        location = f" ({error.filename})" if error.filename else ""
        sys.exit(f"error: {error.strerror or error}{location}. Check the path, its permissions and free space.")
    except MemoryError:
        sys.exit("error: out of memory. Use train.solver: newton, or list fewer features.columns.")
    except KeyboardInterrupt:
        sys.exit(SIGINT_EXIT_STATUS)
    finally:
        progress.progress_listener.reset(token)


@cache
def _tune_process() -> None:
    atexit.register(gc.freeze)  # skips the final garbage collection, a tenth of a small stage's time
    gc.set_threshold(GC_THRESHOLD)
    # Freeing this allocation raises glibc's mmap threshold, so that smaller arrays reuse heap memory instead of
    # causing page faults for each batch.
    bytes(MMAP_THRESHOLD_BYTES)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # avoids a scan of every installed package
    csv.field_size_limit(MAX_CSV_FIELD_LENGTH)
    for name in ("distributed", "distributed.client"):  # Dask logs tracebacks of errors that we report
        logging.getLogger(name).disabled = True
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal can encode every column name


class _PandasImportBlocker:
    """A meta path finder that makes `import pandas` fail."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def skip_pandas_import() -> None:
    """Stop Arrow from importing pandas.

    Arrow imports it only to test whether a list is a Series, which takes a third of the time to read a small table.
    """
    import pyarrow as pa

    finder = _PandasImportBlocker()
    sys.meta_path.insert(0, finder)
    pa.array([])  # Arrow looks for pandas once, and caches the result
    sys.meta_path.remove(finder)


def _show_progress_bar[T](items: Iterable[T], task: progress.ProgressTask) -> Iterator[T]:
    if not sys.stderr.isatty():
        yield from items
        return
    from tqdm import tqdm

    is_large = task.total is None or task.total >= 10_000  # abbreviate large counts, as in 2.1M
    with tqdm(
        None, task.label, task.total, leave=False, unit=task.unit, unit_scale=is_large, delay=PROGRESS_DELAY_SECONDS
    ) as bar:
        for item in items:
            bar.update(task.get_size(item))
            yield item


class DownloadDisplay:
    """The DownloadListener that shows a progress bar, and a warning for each retry."""

    def track_chunks(self, chunks: Iterator[bytes], size: int | None) -> Iterator[bytes]:
        return _show_progress_bar(chunks, progress.ProgressTask("Downloading", "B", size, len))

    def report_retry(self, reason: str, delay_seconds: float) -> None:
        print_warning(f"{reason}; retrying in {delay_seconds:.3g} s.")
