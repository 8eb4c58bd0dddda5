"""The files that a project receives from the installed package. They are those of churnlab's repository."""

import hashlib
import tempfile
from importlib.metadata import version
from pathlib import Path

from packaging.version import Version
from pydantic import BaseModel, field_validator

from churnlab.core.exceptions import ChurnlabError
from churnlab.io.source import SAMPLE_PATH, is_synthetic

PACKAGE_ROOT = Path(__file__).parents[1]
# A wheel has the repository's top-level files inside the package. A source checkout has them at its root.
TEMPLATE_ROOT = PACKAGE_ROOT / "_project" if (PACKAGE_ROOT / "_project").is_dir() else PACKAGE_ROOT.parents[1]
MANIFEST_FILE = ".churnlab.json"
CONFIG_FILES = [".dvc/.gitignore", ".dvc/config", ".dvcignore", ".gitattributes", ".gitignore"]
MAKEFILE_DEVELOPER_MARKER = b"\n# The rest is for churnlab's own repository.\n"
DIGEST_LENGTH = 16  # hexadecimal digits; an edit goes undetected with probability 2^-64


def read_file(name: str | Path) -> bytes:
    """Return the content of the template file `name`, a path relative to the repository's root."""
    return (TEMPLATE_ROOT / name).read_bytes()


def load_sample() -> bytes:
    """Return the synthetic sample table.

    It is regenerated if necessary: in a source checkout, the file may have been deleted or replaced by real data.
    """
    if is_synthetic(TEMPLATE_ROOT / SAMPLE_PATH):
        return read_file(SAMPLE_PATH)
    from churnlab import synthetic

    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, SAMPLE_PATH.name)
        synthetic.write_customers(path, synthetic.SAMPLE_ROW_COUNT)
        return path.read_bytes()


def read_code_files() -> dict[str, bytes]:
    """Return the content, by project-relative path, of the files that `churnlab upgrade` updates."""
    files = {name: read_file(name) for name in ("constraints.txt", "dvc.yaml", "pyproject.toml")}
    files["data/events/.gitkeep"] = b""  # DVC requires the directory even if there are no logs.
    files["Makefile"] = read_file("Makefile").partition(MAKEFILE_DEVELOPER_MARKER)[0]
    files |= {f"src/{script.name}": script.read_bytes() for script in TEMPLATE_ROOT.glob("src/*.py")}
    for path in PACKAGE_ROOT.rglob("*"):
        relative_path = path.relative_to(PACKAGE_ROOT)
        if path.is_file() and not {"_project", "__pycache__", ".DS_Store"} & set(relative_path.parts):
            files[f"src/churnlab/{relative_path.as_posix()}"] = path.read_bytes()
    return dict(sorted(files.items()))


def compute_digest(content: bytes) -> str:
    """Return the truncated SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


class CodeManifest(BaseModel):
    """The digests of the code copied into a project, so that an upgrade can distinguish edits from outdated code."""

    version: str
    files: dict[str, str]  # digests, by path

    @field_validator("version")
    @classmethod
    def _normalize_version(cls, text: str) -> str:
        return str(Version(text))

    @staticmethod
    def from_files(files: dict[str, bytes]) -> CodeManifest:
        """Return the manifest of `files` (content by path), with the installed version."""
        digests = {name: compute_digest(content) for name, content in files.items()}
        return CodeManifest(version=version("churnlab"), files=digests)

    @staticmethod
    def load(root: Path) -> CodeManifest:
        """Read the manifest of the project in `root`."""
        try:
            return CodeManifest.model_validate_json((root / MANIFEST_FILE).read_bytes())
        except ValueError:
            raise ChurnlabError(
                f"{MANIFEST_FILE} is corrupt, so nothing was changed. "
                f"Restore it with `git checkout HEAD -- {MANIFEST_FILE}`.",
                code="damaged-manifest",
            ) from None

    def to_bytes(self) -> bytes:
        """Return the content of the manifest file."""
        return f"{self.model_dump_json(indent=1)}\n".encode()
