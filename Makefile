PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo tables test wheel

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/fstlm surprisal --text "The horse raced past the barn fell."

tables: install
	$(BIN)/python -m fstlm.grammars._compile

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

wheel: install
	tests/install.sh wheel
