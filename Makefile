VERSION := $(shell cat .python-version)
PYTHON ?= $(shell uv python find --system $(VERSION) 2>/dev/null || echo python$(VERSION))
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-cluster check proto setup

demo: setup
	$(BIN)/edgetta-sim demo

test: setup
	$(BIN)/pytest

test-cluster: setup
	$(BIN)/python tests/support/isolated.py $(BIN)/pytest -s -k "not local" \
	    tests/system/test_backends.py tests/system/test_cluster.py

check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

proto: setup
	$(BIN)/python scripts/generate_proto.py

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml $(VENV)/.python-$(VERSION)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@

$(VENV)/.python-$(VERSION):
	@$(PYTHON) -c '' 2>/dev/null || { \
	    echo "Python $(VERSION) was not found. Get it with 'uv python install $(VERSION)'" \
	        "(https://docs.astral.sh/uv/), or name yours with 'make PYTHON=PATH'." >&2; exit 1; }
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet uv
	touch $@
