"""The isolation and crash recovery of stage workers."""

from contextlib import closing

import pytest

from churnlab.core.filesystem import write_text
from churnlab.experiments.worker_pool import StageWorkerPool

pytestmark = pytest.mark.slow


def test_a_crashed_worker_is_replaced_and_imports_the_snapshots_code(tmp_path):
    write_text(tmp_path / "src/churnlab/__init__.py", "ORIGIN = 'snapshot'\n")
    write_text(tmp_path / "src/crash.py", "import os\nos._exit(1)\n")
    write_text(tmp_path / "src/report_origin.py", "import churnlab\nraise SystemExit(churnlab.ORIGIN)\n")
    with closing(StageWorkerPool(tmp_path / "src", worker_count=1)) as pool:
        assert "--jobs 1" in pool.run_script("src/crash.py", tmp_path)
        assert pool.run_script("src/report_origin.py", tmp_path) == "snapshot"
