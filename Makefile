# Needs Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
MAPPED := app encoders examples solvers
LINKS := build/links
LINKED_FILES = $(foreach file,$(FILES),$(if $(filter $(MAPPED:%=%%),$(file)),bnnverify/)$(file))
KERNEL_TESTS := $(addprefix tests/,cells counting enumeration kernel native real sweep)
SHELL := bash
.SHELLFLAGS := -o pipefail -c

.PHONY: serve test bounds coverage lint types imports links pins

serve: .venv/installed
	$(BIN)/bnnverify serve $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

# A few of the engines' random tests, with kernels that check their indices. Those are compiled apart.
bounds: .venv/installed-dev
	NUMBA_BOUNDSCHECK=1 BNNVERIFY_TEST_SCALE=0.1 $(BIN)/pytest -n auto --maxprocesses 4 -m hypothesis $(KERNEL_TESTS)

# Kernels run as machine code, which no tracer sees, so the report leaves their bodies out.
coverage: .venv/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --cov --cov-report term-missing:skip-covered $(ARGS)

lint: types imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# `make types FILES=solvers/cdcl` reports on those files alone.
types: links
	@cd $(LINKS) && $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache \
		$(if $(FILES),--follow-imports silent $(LINKED_FILES),bnnverify benchmarks) \
		| sed -E 's#^bnnverify/($(subst $() ,|,$(MAPPED)))/#\1/#'

imports: links
	@cd $(LINKS) && $(CURDIR)/$(BIN)/lint-imports $(CURDIR)/pyproject.toml --no-cache

# mypy and import-linter do not follow the mapping of folders to packages, so they read the files through links.
links: .venv/installed-dev
	@rm -rf $(LINKS) && mkdir -p $(LINKS)/bnnverify
	@ln -s $(abspath $(wildcard bnnverify/*) $(MAPPED)) $(LINKS)/bnnverify/
	@ln -s $(CURDIR)/benchmarks $(LINKS)/

# Needs uv.
PIN := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
pins:
	$(PIN) -o requirements.txt
	$(PIN) --extra dev --constraint requirements.txt -o requirements-dev.txt

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -q app bnnverify encoders solvers
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@
