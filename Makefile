# A project that `churnlab init` made has no .python-version, so the default repeats churnlab's.
PYTHON_VERSION = $(firstword $(shell sed -n 's/^\(3\.[0-9]*\).*/\1/p' .python-version 2>/dev/null) 3.14)
# Running it rules out an inactive pyenv shim, and a Python that cannot create a virtual environment.
PYTHON ?= $(shell python$(PYTHON_VERSION) -c 'import ensurepip' >/dev/null 2>&1 && echo python$(PYTHON_VERSION) || echo python3)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run prepared

run: prepared
	.venv/bin/dvc repro

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/bin/python
	@PYTHONPATH=src .venv/bin/python -c 'import churnlab'  # exits with an error if this Python is too old
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

# Makes a git repository for a ZIP download, and the sample if it is needed and gone.
prepared: .venv/installed
	.venv/bin/python -m churnlab.project.prepare

# The rest is for churnlab's own repository.
.PHONY: test tutorial bench

test: .venv/installed-test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/pytest --numprocesses auto

# DATA reaches the script through the environment, so the shell never reads it.
tutorial: export DATA := $(value DATA)
tutorial: prepared
	.venv/bin/python docs/examples/tutorial.py

bench: .venv/installed-bench
	.venv/bin/python benchmarks/speed.py $(BENCH)

.venv/installed-%: .venv/installed
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
