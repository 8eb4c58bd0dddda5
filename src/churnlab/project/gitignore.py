"""A project's .gitignore: churnlab's rules, then those of the user and of DVC."""

from pathlib import Path

from churnlab.core import git
from churnlab.project import template

GITIGNORE = ".gitignore"
# Lines that only earlier releases wrote. They would otherwise be mistaken for the user's rules.
OBSOLETE_LINES = {
    b"# Customer rows never go into git: tables are ignored everywhere but reports/, which holds aggregates.",
    b"*.[cCtT][sS][vV]",
    b"*.[cC][sS][vV]",
    b"*.[tT][sS][vV]",
    b"*.[pP][aA][rR][qQ][uU][eE][tT]",
    b"*.pq",
    b"*.arrow",
    b"*.feather",
    b"!/reports/**/*.csv",
}


def merge_rules(content: bytes) -> bytes:
    """Return churnlab's current rules, followed by every other line of the .gitignore `content`.

    The last matching rule wins, so the user's rules take precedence.
    """
    template_lines = template.read_file(GITIGNORE).splitlines()
    user_lines = [line for line in content.splitlines() if line not in template_lines and line not in OBSOLETE_LINES]
    return b"\n".join([*template_lines, *user_lines, b""])


def find_tracked_ignored_files(root: Path) -> list[str]:
    """Return the tracked files that match an ignore rule. git continues to commit them regardless of the rule."""
    if git.find_repository(root.resolve()) is None:
        return []
    names = git.read_git_output(
        "ls-files", "-z", "--cached", "--ignored", f"--exclude-per-directory={GITIGNORE}", cwd=root
    ).split("\0")
    return [name for name in names if name and Path(name).name != GITIGNORE]
