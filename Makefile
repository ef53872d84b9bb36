PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo tables test lint pytest docs gguf wheel

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

# The pinned versions have no wheels for some systems, such as an older macOS.
$(BIN)/fstlm:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable . || $(BIN)/pip install --editable .

demo: $(BIN)/fstlm
	$(BIN)/fstlm surprisal --text "The horse raced past the barn fell."

tables: install
	$(BIN)/python -m fstlm.grammars._compile

test: install
	$(MAKE) --jobs 2 --no-print-directory lint pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# A first search compiles the engine, which each worker would otherwise do for itself.
pytest: install
	$(BIN)/python -c "import fstlm; fstlm.fit_ngram(['a'], 1).logprob('a')"
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

docs: install
	$(BIN)/mkdocs build

# pip compiles llama.cpp, which takes some minutes, and needs a C++ compiler.
gguf: install
	CMAKE_ARGS="-DLLAVA_BUILD=OFF $$CMAKE_ARGS" \
		$(BIN)/pip install --constraint constraints.txt llama-cpp-python gguf
	$(BIN)/python -c "import llama_cpp"
	$(BIN)/pytest -q tests/sources/test_llama_cpp.py

wheel: install
	tests/install.sh wheel
