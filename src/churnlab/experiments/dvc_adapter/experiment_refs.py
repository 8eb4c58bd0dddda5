"""Reading and writing DVC experiments, which are git commits under refs/exps, without changing the workspace."""

import io
import json
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from churnlab.core import git
from churnlab.core.exceptions import ChurnlabError

EXPERIMENT_REF_PREFIX = "refs/exps/"
ALL_EXPERIMENTS_PATTERN = f"{EXPERIMENT_REF_PREFIX}??/*/*"
REGULAR_FILE_MODE_PREFIX = "100"  # git's modes for symbolic links and submodules begin differently


@dataclass(frozen=True)
class Revision:
    """An experiment or a commit."""

    name: str  # the name that the user sees
    reference: str  # a git ref or a commit hash
    message_body: str = ""  # of an experiment's commit message

    @property
    def baseline(self) -> Revision:
        """The commit that an experiment started from. A commit is its own baseline."""
        if not self.reference.startswith(EXPERIMENT_REF_PREFIX):
            return self
        hash_prefix, hash_suffix, _ = self.reference.removeprefix(EXPERIMENT_REF_PREFIX).split("/", 2)
        commit = hash_prefix + hash_suffix
        return Revision(commit, commit)

    def read_files(self, *paths: Path) -> list[bytes | None]:
        """Return the content of each project-relative path in this revision, or None where it does not exist."""
        requests = "".join(f"{self.reference}:./{path.as_posix()}\n" for path in paths)
        responses = io.BytesIO(git.run_git("cat-file", "--batch=%(objectsize)", stdin=requests.encode()).stdout)
        contents: list[bytes | None] = []
        for _ in paths:
            size = responses.readline().strip()
            if size.isdigit():
                contents.append(responses.read(int(size)))
                responses.readline()
            else:
                contents.append(None)
        return contents


HEAD = Revision("HEAD", "HEAD")


def list_head_experiments() -> list[Revision]:
    """Return the experiments whose baseline is HEAD, oldest first."""
    return _list_experiments(_get_ref_namespace(_resolve_head()))


def resolve_revision(name: str) -> Revision:
    """Resolve `name` as an experiment on HEAD, a git revision, or an experiment on another commit, in that order."""
    for experiment in list_head_experiments():
        if experiment.name == name:
            return experiment
    if commit := _resolve_commit(name):
        return Revision(name, commit)
    matches = [experiment for experiment in _list_experiments(ALL_EXPERIMENTS_PATTERN) if experiment.name == name]
    if len(matches) == 1:
        return matches[0]
    problem = "matches experiments on several commits" if matches else "is neither an experiment nor a git revision"
    raise ChurnlabError(
        f"{name!r} {problem}. `dvc exp list --all-commits` lists their names and hashes.", code="unknown-revision"
    )


def search_history(path: Path, text: str) -> list[Revision]:
    """Return the commits and experiments that added `text` to the file `path` or removed it (`git log -S`)."""
    commits = git.run_git("log", "--all", "--format=%H", f"-S{text}", "--", path.as_posix()).stdout.decode().split()
    return [Revision(commit, commit) for commit in commits]


def _resolve_commit(name: str) -> str:
    """Return the commit hash of `name`, or an empty string if it is not a commit."""
    result = git.run_git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    return result.stdout.decode().strip()


def _resolve_head() -> str:
    if commit := _resolve_commit("HEAD"):
        return commit
    raise ChurnlabError(
        "experiments need a baseline commit, but HEAD has none. Run `git init`, `git add -A` and `git commit`.",
        code="no-commit",
    )


def _get_ref_namespace(commit: str) -> str:
    return f"{EXPERIMENT_REF_PREFIX}{commit[:2]}/{commit[2:]}/"


def _list_experiments(pattern: str) -> list[Revision]:
    entries = git.read_git_output("for-each-ref", "--sort=committerdate", "--format=%(refname) %(body)%00", pattern)
    experiments = []
    for entry in entries.split("\0")[:-1]:
        reference, _, message_body = entry.strip().partition(" ")
        experiments.append(Revision(reference.rpartition("/")[2], reference, message_body))
    return experiments


class ExperimentWriter:
    """Saves experiments on top of the workspace's state at construction, including uncommitted edits.

    Parameters
    ----------
    index_path
        Where to create a temporary git index, so that the user's index is not modified.
    untracked_paths
        Paths to include even if git does not track them yet, unless it ignores them.
    snapshot_root
        A file that has a copy under this directory is read from there, because the copy is what runs.
    """

    def __init__(self, index_path: Path, untracked_paths: Sequence[str], snapshot_root: Path) -> None:
        self._head = _resolve_head()
        self._prefix = git.read_git_output("rev-parse", "--show-prefix")
        self._committer = git.read_git_output("var", "GIT_COMMITTER_IDENT", env=git.get_identity_environment())
        self._index_environment = {"GIT_INDEX_FILE": str(index_path)}
        shutil.copy2(git.read_git_output("rev-parse", "--git-path", "index"), index_path)
        self._run_git("add", "--update")
        untracked_files = git.read_git_output(
            "--literal-pathspecs", "ls-files", "-z", "--others", "--exclude-standard", "--", *untracked_paths
        )
        self._run_git("update-index", "--add", "-z", "--stdin", stdin=untracked_files)
        self._add_snapshot_files(snapshot_root)
        self._tree = self._run_git("write-tree")

    def save(self, name: str, message_body: str, files: Mapping[str, bytes], deleted_paths: Iterable[str]) -> None:
        """Commit the experiment `name`, replacing any of that name on HEAD.

        Its tree is the workspace's, with `deleted_paths` removed and then `files` (content by path) written.
        """

        def encode_data(content: bytes) -> bytes:
            return b"data %d\n%s\n" % (len(content), content)

        def quote_path(path: str) -> str:
            return json.dumps(self._prefix + path, ensure_ascii=False)

        stream = [f"commit {_get_ref_namespace(self._head)}{name}\ncommitter {self._committer}\n".encode()]
        stream.append(encode_data(f"churnlab sweep: {name}\n\n{message_body}\n".encode()))
        stream.append(f'from {self._head}\nM 040000 {self._tree} ""\n'.encode())
        stream += [f"D {quote_path(path)}\n".encode() for path in deleted_paths]
        for path, content in files.items():
            stream.append(f"M 100644 inline {quote_path(path)}\n".encode() + encode_data(content))
        git.read_git_output("fast-import", "--quiet", "--force", "--done", stdin=b"".join(stream) + b"done\n")

    def _run_git(self, *arguments: str, stdin: str = "") -> str:
        return git.read_git_output(*arguments, stdin=os.fsencode(stdin), env=self._index_environment)

    def _add_snapshot_files(self, snapshot_root: Path) -> None:
        """Replace each regular file in the index by its copy under `snapshot_root`, if there is one."""
        modes = {}
        for entry in self._run_git("ls-files", "-z", "--stage").split("\0")[:-1]:
            metadata, _, name = entry.partition("\t")
            if metadata.startswith(REGULAR_FILE_MODE_PREFIX) and (snapshot_root / name).is_file():
                modes[name] = metadata.split()[0]
        snapshot_paths = "".join(f"{snapshot_root / name}\n" for name in modes)
        blobs = self._run_git("hash-object", "-w", "--stdin-paths", stdin=snapshot_paths).split()
        entries = (f"{modes[name]} {blob}\t{self._prefix}{name}\0" for name, blob in zip(modes, blobs, strict=True))
        self._run_git("update-index", "-z", "--index-info", stdin="".join(entries))
