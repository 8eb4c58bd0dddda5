"""The upgrade command."""

from churnlab.core.terminal import print_message, print_warning
from churnlab.core.text import format_list, pluralize


def upgrade() -> None:
    """Update the project's code from the installed churnlab. Params are kept, and no edit is overwritten."""
    from churnlab.project.gitignore import find_tracked_ignored_files
    from churnlab.project.params_file import get_project_root
    from churnlab.project.upgrade import upgrade_project

    root = get_project_root()
    result = upgrade_project(root)

    if result.added_keys:
        print_message(f"Added to params.yaml, with their default values: {format_list(result.added_keys)}.")
    if result.updated_files or result.added_keys:
        file_count = pluralize(len(result.updated_files), "file")
        print_message(f"Updated {file_count} from churnlab {result.version}. Next: dvc repro, then commit.")
    else:
        print_message(f"The project already has the code of churnlab {result.version}.")
    if tracked_files := find_tracked_ignored_files(root):
        print_warning(
            f"git already tracks {format_list(tracked_files)}, which .gitignore excludes. Run `git rm --cached` "
            "on any that contains customer data. Earlier commits will still contain it."
        )
