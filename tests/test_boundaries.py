"""Architectural constraints: which modules may import which, print, or change process-wide state."""

import ast
import re

import pytest
from support import ROOT, SAMPLE, STAGES

LIBRARY = ROOT / "src/churnlab"
LAYERS = [
    "core",
    "data",
    "io",
    "preprocessing",
    "screening",
    "datasets",
    "model",
    "persistence",
    "evaluation",
    "scoring",
    "report",
    "project",
    "experiments",
    "cli",
]
MODULES = sorted(path.relative_to(LIBRARY) for path in LIBRARY.glob("*/**/*.py"))
SIDE_EFFECT_PATTERN = re.compile(r"\bprint\(|gc\.freeze|field_size_limit\(\w|setLevel|\bsimplefilter\(")


def find_imports(module):
    """Yield each name that `module` imports, split into its dotted components."""
    for node in ast.walk(ast.parse((LIBRARY / module).read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_each_package_imports_only_from_lower_layers():
    violations = [
        (str(module), name[1])
        for module in MODULES
        for name in find_imports(module)
        if name[0] == "churnlab" and name[1] in LAYERS[LAYERS.index(module.parts[0]) + 1 :]
    ]
    assert len(MODULES) > 50
    assert violations == []


def test_only_commands_print_or_change_process_state():
    for module in MODULES:
        if module.parts[0] in ("project", "experiments", "cli") or module.stem == "terminal":
            continue
        assert not SIDE_EFFECT_PATTERN.search((LIBRARY / module).read_text()), module
        for name in find_imports(module):
            assert name[:3] != ["churnlab", "core", "terminal"], module
            assert name[0] != "tqdm", module


@pytest.mark.parametrize(
    ("libraries", "package"),
    [({"dvc", "dvc_data", "dvc_objects"}, "experiments/dvc_adapter"), ({"multiprocessing", "distributed"}, "data")],
)
def test_a_library_is_imported_by_only_one_package(libraries, package):
    importers = [module for module in MODULES if any(name[0] in libraries for name in find_imports(module))]
    assert importers
    assert [module for module in importers if not module.is_relative_to(package)] == []


@pytest.mark.slow
def test_by_default_no_stage_imports_scikit_learn_or_pandas(project):
    project.set({"data.file": str(SAMPLE)})
    for stage in STAGES:
        output = project.call("python", "-X", "importtime", ROOT / f"src/{stage}.py")
        assert not re.search(r"\| +(sklearn|pandas\.core)$", output, re.MULTILINE), stage


@pytest.mark.slow
def test_help_imports_no_heavy_library(project):
    output = project.call("python", "-X", "importtime", "-m", "churnlab", "--help")
    modules = set(re.findall(r"^import time:.*\| +(\w+)$", output, re.MULTILINE))
    assert "typer" in modules
    assert modules.isdisjoint({"dvc", "matplotlib", "numpy", "pandas", "pyarrow", "pydantic"})
