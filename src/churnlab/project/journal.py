"""A write-ahead journal for `init`, so that a resumed run can distinguish its files from the user's."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import write_text
from churnlab.project import template

JOURNAL_FILE = ".churnlab-init.partial"  # Both git and DVC ignore this suffix.


class InitJournal(BaseModel):
    """What each attempt intended to write. It is saved before any other file, and removed after the commit."""

    makes_repository: bool
    digests: dict[str, list[str]] = {}  # for each file, the digest of the content in each attempt
    tables: list[str] = []  # the project-relative paths of the table and logs in each attempt

    @staticmethod
    def load(root: Path) -> InitJournal | None:
        """Return the journal of an interrupted `init` in `root`, or None if there is none."""
        path = root / JOURNAL_FILE
        if not path.is_file():
            return None
        try:
            return InitJournal.model_validate_json(path.read_bytes())
        except ValidationError:
            raise ChurnlabError(
                f"{path} is corrupt, so init cannot resume. Specify a new directory.", code="damaged-journal"
            ) from None

    def contains(self, name: str, content: bytes) -> bool:
        """Return whether any attempt intended to write `content` to the file `name`."""
        return template.compute_digest(content) in self.digests.get(name, [])

    def record_attempt(self, root: Path, files: dict[str, bytes], table_paths: list[str]) -> None:
        """Add the `files` and `table_paths` that this attempt will write, and save the journal in `root`."""
        for name, content in files.items():
            self.digests.setdefault(name, []).append(template.compute_digest(content))
        self.tables += table_paths
        write_text(root / JOURNAL_FILE, self.model_dump_json())
