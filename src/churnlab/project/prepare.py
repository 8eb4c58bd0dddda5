"""Creating the prerequisites of `dvc repro`. `make run` runs this module in the project's directory."""

from pathlib import Path

from churnlab.core import git, paths
from churnlab.core.config import load_params
from churnlab.core.filesystem import write_bytes
from churnlab.core.terminal import print_message, run_as_program
from churnlab.io.source import SAMPLE_PATH
from churnlab.project import repository, template


def prepare_project(root: Path) -> None:
    """Restore the sample table and create a git repository, where they are needed and missing."""
    if not (root / SAMPLE_PATH).exists():
        _restore_sample(root)
    if repository.needs_new_repository(root):  # For example, a ZIP download has none.
        repository.init_repository(root)
        git.read_git_output("add", "--all")
        git.read_git_output("commit", "--quiet", "--message", "Start from churnlab", env=git.get_identity_environment())


def _restore_sample(root: Path) -> None:
    """Write the sample table if data.file refers to it. DVC requires that file even when data.url is used instead."""
    if Path(load_params(root / paths.PARAMS).data.file) == SAMPLE_PATH:
        write_bytes(root / SAMPLE_PATH, template.load_sample())
        print_message(f"Regenerated {SAMPLE_PATH}, because data.file refers to it. Its customers are synthetic.")


if __name__ == "__main__":
    with run_as_program():
        prepare_project(Path.cwd())
