"""Stage 1: download data.url, run data.query or read data.file, and record the checksum of the data."""

from churnlab.core import paths
from churnlab.core.config import load_params
from churnlab.core.filesystem import save_typed
from churnlab.core.terminal import DownloadDisplay, run_as_program
from churnlab.io.source import resolve_source


def main() -> None:
    source = resolve_source(load_params(paths.PARAMS).data, paths.RAW / "download", DownloadDisplay())
    save_typed(paths.SOURCE, source)


if __name__ == "__main__":
    with run_as_program():
        main()
