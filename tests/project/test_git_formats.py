"""A new repository has the object and ref formats that DVC supports."""

import pytest
from support import Project

from churnlab.project import repository


@pytest.mark.parametrize("variables", [{}, {"GIT_DEFAULT_HASH": "sha256", "GIT_DEFAULT_REF_FORMAT": "reftable"}])
@pytest.mark.slow
def test_a_new_repository_has_sha1_and_file_refs(tmp_path, monkeypatch, variables):
    (tmp_path / "config").write_text("[init]\ndefaultObjectFormat = sha256\ndefaultRefFormat = reftable\n")
    for name, value in {"GIT_CONFIG_GLOBAL": str(tmp_path / "config"), **variables}.items():
        monkeypatch.setenv(name, value)
    project = Project(tmp_path / "project")
    for _ in range(2):  # A resumed init repeats this step.
        repository.init_repository(project.directory)
        assert project.call("git", "rev-parse", "--show-object-format") == "sha1\n"
        assert not (project / ".git/reftable").exists()
