"""Updating a project's code from the installed package."""

from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from churnlab.core import paths
from churnlab.core.config import Settings, flatten_params, get_default_settings, parse_yaml, validate_params
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import write_bytes, write_text
from churnlab.core.text import format_list
from churnlab.project import gitignore, template
from churnlab.project.params_file import apply_settings
from churnlab.project.template import CodeManifest


@dataclass(frozen=True)
class UpgradeResult:
    """What an upgrade changed."""

    version: str  # the installed version, which the project now has
    updated_files: list[str]  # written or removed
    added_keys: list[str]  # added to params.yaml with their default values


def upgrade_project(root: Path) -> UpgradeResult:
    """Replace the code of the project in `root` by the installed version's, and add any new params.

    If the user has edited a code file, raise ChurnlabError and change nothing.
    """
    if not (root / template.MANIFEST_FILE).exists():
        raise ChurnlabError(
            "this project was not created by `churnlab init`. If it is a clone of churnlab, use `git pull`.",
            code="not-an-init-project",
        )
    if template.TEMPLATE_ROOT.samefile(root):
        raise ChurnlabError(
            "churnlab is running from this project's code. Install a newer version elsewhere, and run that.",
            code="upgrade-from-self",
        )
    code_files = template.read_code_files()
    old_manifest, new_manifest = CodeManifest.load(root), CodeManifest.from_files(code_files)
    if Version(old_manifest.version) > Version(new_manifest.version):
        raise ChurnlabError(
            f"the project has churnlab {old_manifest.version}, but the installed version is {new_manifest.version}. "
            "Install a newer version.",
            code="downgrade",
        )
    outdated_files = _find_outdated_files(root, old_manifest.files, new_manifest.files)
    params_text = (root / paths.PARAMS).read_text("utf-8")
    missing_settings = _find_missing_settings(params_text)

    for name in outdated_files:
        if name in code_files:
            write_bytes(root / name, code_files[name])
        else:
            (root / name).unlink()
    if _update_gitignore(root / gitignore.GITIGNORE):
        outdated_files.append(gitignore.GITIGNORE)
    if missing_settings:
        write_text(root / paths.PARAMS, apply_settings(params_text, missing_settings))
    write_bytes(root / template.MANIFEST_FILE, new_manifest.to_bytes())
    return UpgradeResult(new_manifest.version, outdated_files, list(missing_settings))


def _find_outdated_files(root: Path, old_digests: dict[str, str], new_digests: dict[str, str]) -> list[str]:
    """Return the files to write or remove. Raise ChurnlabError if a file matches neither its old nor its new digest."""
    names = list(old_digests | new_digests)
    digests = {name: template.compute_digest((root / name).read_bytes()) for name in names if (root / name).exists()}
    edited_files = [name for name in digests if digests[name] not in (old_digests.get(name), new_digests.get(name))]
    if edited_files:
        raise ChurnlabError(
            f"you have edited {format_list(edited_files)}, so nothing was changed. "
            "Move each edited file elsewhere, upgrade, then reapply your edits.",
            code="edited-files",
        )
    return [name for name in names if digests.get(name) != new_digests.get(name)]


def _find_missing_settings(params_text: str) -> Settings:
    params = parse_yaml(params_text, paths.PARAMS.name)
    validate_params(params)
    settings = flatten_params(params)
    return {key: value for key, value in get_default_settings().items() if key not in settings}


def _update_gitignore(path: Path) -> bool:
    """Merge the current rules into the .gitignore `path`, and return whether it changed."""
    old_content = path.read_bytes() if path.exists() else b""
    new_content = gitignore.merge_rules(old_content)
    if new_content != old_content:
        write_bytes(path, new_content)
    return new_content != old_content
