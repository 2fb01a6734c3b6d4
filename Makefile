# Each target sets up what it needs, in .venv-<Galaxy's version>. docs/developing.md has more.
GALAXY ?= 26.1.2
PYTHON ?= python3
TESTS ?=

VENV := .venv-$(GALAXY)
READY := $(VENV)/ready

.PHONY: demo test test-unit test-slow lint setup

demo: $(READY)
	$(VENV)/bin/tpv-oom demo

test: $(READY)
	$(VENV)/bin/pytest $(TESTS)

test-unit: $(READY)
	$(VENV)/bin/pytest tests/unit

test-slow: $(READY)
	$(VENV)/bin/uv pip install --quiet --python $(VENV) htcondor
	$(VENV)/bin/pytest -m slow $(TESTS)

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

setup: $(READY)

$(READY): setup.cfg .ci/overrides.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check uv
	$(VENV)/bin/uv pip install --quiet --python $(VENV) --compile-bytecode --override .ci/overrides.txt \
		galaxy==$(GALAXY) --editable ".[galaxy,plot,dev]"
	touch $@
