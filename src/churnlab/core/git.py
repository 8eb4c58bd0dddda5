"""Running git, and detecting paths that it would commit, so that customer data stays out of it."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from churnlab.core.exceptions import ChurnlabError

type EnvironmentOverrides = Mapping[str, str | None]  # applied to os.environ; None removes a variable

NO_OVERRIDES: EnvironmentOverrides = {}
# git sets these for its hooks. They would select the hook's repository, whatever the working directory.
UNSET_REPOSITORY_VARIABLES: EnvironmentOverrides = dict.fromkeys(
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE"]
)


def require_git() -> None:
    """Raise an error unless git is on the PATH."""
    if not shutil.which("git"):
        raise ChurnlabError(
            "git is required, but is not on the PATH. Install git, then retry.",
            code="git-missing",
        )


def run_git(
    *arguments: str, stdin: bytes = b"", env: EnvironmentOverrides = NO_OVERRIDES, cwd: Path | None = None
) -> subprocess.CompletedProcess:
    """Run git and return its captured result, whatever the exit status. `env` overrides environment variables."""
    require_git()
    variables = {name: value for name, value in {**os.environ, **env}.items() if value is not None}
    return subprocess.run(["git", *arguments], input=stdin, capture_output=True, env=variables, cwd=cwd)


def read_git_output(
    *arguments: str, stdin: bytes = b"", env: EnvironmentOverrides = NO_OVERRIDES, cwd: Path | None = None
) -> str:
    """Run git as `run_git` does, and return its stripped stdout. A non-zero exit status is an error."""
    result = run_git(*arguments, stdin=stdin, env=env, cwd=cwd)
    if result.returncode:
        command = next(argument for argument in arguments if not argument.startswith("-"))
        raise ChurnlabError(f"git {command} failed: {_get_error_output(result)}", code="git-failed")
    return result.stdout.decode(errors="surrogateescape").strip()


def _get_error_output(result: subprocess.CompletedProcess) -> str:
    return result.stderr.decode(errors="replace").strip() or f"exit status {result.returncode}"


def get_identity_environment() -> dict[str, str]:
    """Return the variables that give git a fallback identity, or none if the user has configured one."""
    if run_git("var", "GIT_COMMITTER_IDENT").returncode == 0:
        return {}
    fallback = {"NAME": "churnlab", "EMAIL": "churnlab@localhost"}
    return {f"GIT_{role}_{part}": text for role in ("AUTHOR", "COMMITTER") for part, text in fallback.items()}


def find_repository(path: Path) -> Path | None:
    """Return the root of the innermost repository that contains the resolved `path`, which need not exist.

    This does not run git, which reports a corrupt repository and no repository in the same way.
    """
    return next((directory for directory in (path, *path.parents) if os.path.lexists(directory / ".git")), None)


def is_committable(path: Path) -> bool:
    """Return whether `path` is in a repository and is tracked or not ignored. Raise an error if git fails."""
    candidates = [Path(os.path.realpath(path))]
    if path.is_symlink() and not path.is_dir():
        candidates.append(path.parent.resolve() / path.name)  # an atomic write replaces the symlink itself
    return any(_is_committable_resolved(candidate) for candidate in candidates)


def _is_committable_resolved(path: Path) -> bool:
    root = find_repository(path)
    if root is None:
        return False
    if not shutil.which("git"):
        raise ChurnlabError(
            f"{path} is in a git repository, but git is not installed, so its ignore rules cannot be checked. "
            f"Install git, or use a path outside {root}.",
            code="git-missing",
        )
    name = f"./{path.relative_to(root).as_posix()}"  # so that a leading colon is not parsed as pathspec magic
    # The ceiling stops git from skipping a corrupt repository and using an enclosing one.
    env = {**UNSET_REPOSITORY_VARIABLES, "GIT_CEILING_DIRECTORIES": str(root.parent)}
    if path.is_dir():
        list_files = ["--literal-pathspecs", "ls-files", "--cached", "--others", "--exclude-standard"]
        result = run_git(*list_files, "--", name, env=env, cwd=root)
        if result.returncode == 0:
            return bool(result.stdout)
    else:
        result = run_git("check-ignore", "--quiet", "--", name, env=env, cwd=root)
        if result.returncode in (0, 1):  # 0 means ignored, which a tracked file never is
            return result.returncode == 1
    raise ChurnlabError(
        f"git failed to check whether {path} is ignored. Repair the repository, or use a path outside {root}. "
        f"git reported: {_get_error_output(result)}",
        code="git-failed",
    )
