PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt

.PHONY: demo test test-quick lint benchmark lock

demo: .venv/installed
	$(BIN)/densa demo

# Three processes keep two cores busy, because many tests wait for a server or a timer.
test: .venv/installed-dev .venv/oidc/installed
	$(BIN)/pytest --numprocesses 3 --dist worksteal

test-quick: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m quick

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev
	$(BIN)/python benchmarks/run.py

# Take the newest versions that pyproject.toml allows. Run the tests before committing them.
lock:
	$(PYTHON) -m venv --clear .cache/lock
	.cache/lock/bin/pip install '.[dev]'
	echo '# The tested version of every dependency. `make lock` writes this file.' >constraints.txt
	.cache/lock/bin/pip list --format freeze --exclude densa --exclude pip >>constraints.txt
	rm -r .cache/lock

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@

# The identity provider of the tests needs an older Authlib than Densa does.
.venv/oidc/installed:
	$(PYTHON) -m venv .venv/oidc
	.venv/oidc/bin/pip install oidc-provider-mock==0.3.4 'authlib==1.6.*'
	touch $@
