PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/installed
	$(BIN)/densa demo

test: .venv/installed-dev .venv/oidc/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev
	$(BIN)/python benchmarks/run.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --editable '.[dev]'
	touch $@

# The identity provider of the tests needs an older Authlib than Densa does.
.venv/oidc/installed:
	$(PYTHON) -m venv .venv/oidc
	.venv/oidc/bin/pip install oidc-provider-mock==0.3.4 'authlib==1.6.*'
	touch $@
