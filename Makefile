PYTHON ?= python3
BIN := .venv/bin
# Tests start hundreds of processes, and without cached bytecode each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test lint docs bench soak

demo: .venv/.installed
	@$(BIN)/sbridge demo

check: .venv/.test
	$(BIN)/pytest --quick -n 2 --dist worksteal -rfE

test: .venv/.test
	$(BIN)/pytest -n 6 --dist worksteal

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.test
	$(BIN)/python -m tests.docs.reference

bench: .venv/.test .venv/.bench
	$(BIN)/python -m tests.benchmarks $(ARGS)

soak: .venv/.test
	$(BIN)/python -m tests.soak $(ARGS)

.venv/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade 'pip>=25.1'
	$(BIN)/pip install --quiet --editable '.[all]'
	@touch $@

.venv/.test .venv/.lint .venv/.bench: .venv/.%: .venv/.installed
	$(BIN)/pip install --quiet --group $*
	@touch $@
