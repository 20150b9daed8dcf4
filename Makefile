PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# No library may report home or look for a cloud's metadata service.
export DAGSTER_DISABLE_TELEMETRY := 1
export AWS_EC2_METADATA_DISABLED := true

.PHONY: install demo ui test test-services lint constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

test: install
	$(BIN)/pytest -q -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what is installed now.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt
