"""A project's git repository, which is either dedicated to it or an enclosing one."""

import tempfile
from contextlib import chdir
from pathlib import Path

from churnlab.core import git, paths

# DVC supports no other formats. These variables override git's configuration and, unlike the equivalent options, are
# ignored by older versions of git.
REPOSITORY_FORMATS = {"GIT_DEFAULT_HASH": "sha1", "GIT_DEFAULT_REF_FORMAT": "files"}


def needs_new_repository(root: Path) -> bool:
    """Return whether no existing repository can contain a project in `root`, which must be a resolved path."""
    repository_root = git.find_repository(root)
    if repository_root is None:
        return True
    if repository_root == root:
        return False
    is_another_project = (repository_root / "src/churnlab").is_dir()
    # DVC rejects a pipeline that git ignores.
    return is_another_project or not git.is_committable(root / paths.PIPELINE)


def init_repository(root: Path) -> None:
    """Run `git init` in `root`. This also completes a partially initialised repository."""
    git.read_git_output("init", "--quiet", str(root), env={**git.UNSET_REPOSITORY_VARIABLES, **REPOSITORY_FORMATS})


def remove_stale_locks(root: Path) -> None:
    """Remove the lock files that a killed git process left. No other process may be using the repository."""
    for lock_path in (root / ".git").rglob("*.lock"):
        lock_path.unlink()


def commit_files(root: Path, names: list[str], message: str) -> None:
    """Commit the files `names`, relative to `root`, and no others.

    They are staged in a temporary index, so a hook that fails or is killed leaves the user's unchanged and unlocked.
    """
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(root):
        environment = {"GIT_INDEX_FILE": str(Path(temporary_directory, "index")), **git.get_identity_environment()}
        if git.run_git("rev-parse", "--verify", "--quiet", "HEAD").returncode == 0:
            git.read_git_output("read-tree", "HEAD", env=environment)
        git.read_git_output("--literal-pathspecs", "add", "--force", "--", *names, env=environment)
        if git.read_git_output("diff", "--cached", "--name-only", env=environment):
            # With explicit paths, git refuses to conclude a merge that is in progress.
            git.read_git_output("--literal-pathspecs", "commit", "--message", message, "--", *names, env=environment)
        git.read_git_output("--literal-pathspecs", "reset", "--quiet", "--", *names)
