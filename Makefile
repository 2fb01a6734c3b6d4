# Each target sets up what it needs, in .venv-<Galaxy's version>. docs/developing.md has more.
GALAXY ?= 26.1.2
PYTHON ?= python3
TESTS ?=
# `small` builds only the guest with Slurm.
GUEST ?=
# Each lane runs one Galaxy server at a time.
LANES ?= 2

VENV := .venv-$(GALAXY)
READY := $(VENV)/ready
INSTALL := $(VENV)/bin/uv pip install --quiet --python $(VENV)
PYTEST := $(VENV)/bin/pytest --numprocesses=$(LANES) --dist=loadfile
ONE_SITE := tests/integration/one_site

.PHONY: demo test test-sites test-unit test-contract test-slow test-runners test-kernel test-side-by-side test-browser lint setup

demo: $(READY)
	@$(VENV)/bin/tpv-oom demo

test: $(READY)
	$(PYTEST) $(or $(TESTS),tests/unit tests/contract $(ONE_SITE))

test-sites: $(READY)
	$(PYTEST) tests/integration --ignore=$(ONE_SITE) $(TESTS)

test-unit: $(READY)
	$(PYTEST) tests/unit

test-contract: $(READY)
	$(VENV)/bin/pytest tests/contract

test-side-by-side: $(READY)
	$(VENV)/bin/pytest $(or $(TESTS),tests/side_by_side)

test-browser: $(READY)
	bash .ci/install-services chromium
	$(VENV)/bin/pytest tests/browser

test-kernel: $(READY)
	bash .ci/install-guest $(GUEST)
ifneq ($(GUEST),small)
	bash .ci/install-remote-parts
endif
	$(VENV)/bin/pytest -m kernel $(or $(TESTS),tests/kernel)

test-slow: $(READY)
	bash .ci/install-services bcftools bedtools cd-hit datamash nodejs redis-server redis-tools samtools seqtk tabix
	$(PYTEST) -m slow $(TESTS)

test-runners: $(READY)
	bash .ci/install-services
	bash .ci/install-schedulers
	bash .ci/install-remote-parts
	$(INSTALL) drmaa htcondor
	$(PYTEST) -m real_runner $(TESTS)

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	find tpv_oom -name '*.sh' -exec $(VENV)/bin/shellcheck {} +
	$(VENV)/bin/lint-imports --no-cache
	$(VENV)/bin/mypy

setup: $(READY)

$(READY): setup.cfg .ci/overrides.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check uv
	$(INSTALL) --compile-bytecode --override .ci/overrides.txt galaxy==$(GALAXY) --editable ".[galaxy,plot,dev]"
	$(INSTALL) --no-deps --target $(VENV)/old-tpv total-perspective-vortex==3.2.1
	touch $@
