PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DIGITS := examples/digits

.PHONY: demo test lint manual test-qemu test-board

demo: $(VENV)/.installed
	$(BIN)/dlatool run $(DIGITS)/digits.loadable --input $(DIGITS)/seven.npy \
		--calib $(DIGITS)/digits.cache --backend cpu --top 3

# Many tests start a new Python, which may be set never to cache bytecode.
test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# man/ and completions/, from the command tree.
manual: $(VENV)/.installed
	PYTHONPATH=tools $(BIN)/python -m manual

# On a Jetson: make test-board LOADABLE=model.loadable
test-board: $(VENV)/.installed
	@test -n "$(LOADABLE)" || { echo "Name a loadable: make test-board LOADABLE=FILE" >&2; exit 2; }
	$(BIN)/python -m pip install -q pytest
	DLATOOL_TEST_LOADABLE="$(LOADABLE)" $(BIN)/pytest --noconftest -m hardware -vs tests/test_board.py

# Optional: the dla backend on aarch64, through NVIDIA's own libcudla.
test-qemu: $(VENV)/.installed-dev
	PYTHON=$(BIN)/python tools/prepare-aarch64.sh build/aarch64
	DLATOOL_TEST_AARCH64=$(CURDIR)/build/aarch64 $(BIN)/pytest -q tests/runtime/test_aarch64.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[onnx]'
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ $(VENV)/.installed
