PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-cluster check proto setup

demo: setup
	$(BIN)/edgetta-sim demo

test: setup
	$(BIN)/pytest

test-cluster: setup
	$(BIN)/python tests/isolated.py $(BIN)/pytest -s -k "not local" \
	    tests/system/test_backends.py tests/system/test_cluster.py

check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

proto: setup
	$(BIN)/python scripts/generate_proto.py

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	@# imagecorruptions asks for the OpenCV that needs libGL, which servers do not have.
	$(BIN)/python -c 'import cv2' 2>/dev/null || \
	    $(BIN)/pip install --quiet --force-reinstall --no-deps opencv-python-headless
	touch $@
