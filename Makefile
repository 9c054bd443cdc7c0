# Needs Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve test lint pins

serve: .venv/installed
	$(BIN)/bnnverify serve $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

# mypy and import-linter do not follow the mapping of folders to packages, so they check an installed copy.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/pip install --quiet --no-deps --no-compile --target build/site .
	cp -r benchmarks build/site/
	cd build/site && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache bnnverify benchmarks
	cd build/site && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache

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
