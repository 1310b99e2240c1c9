PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
SOURCE := $(shell find frontend factory pool pilot -type f -not -name '*.pyc' | sort)

.PHONY: install demo test lint bench clean FORCE

install: $(VENV)/linked

demo: install
	$(BIN)/glidepool demo

test: install $(VENV)/dev
	$(BIN)/pytest -n 3 $(ARGS)

lint: install $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(VENV) && bin/mypy --config-file ../pyproject.toml -p glidepool
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/spine.py

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "glidepool needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

# The editable install links each file, so it is redone when the list of files changes.
$(VENV)/files: FORCE | $(BIN)/python
	@echo '$(SOURCE)' | cmp -s - $@ || echo '$(SOURCE)' > $@

INSTALL = $(BIN)/pip install --quiet --config-settings editable_mode=strict --editable

$(VENV)/linked: pyproject.toml $(VENV)/files
	$(INSTALL) .
	@touch $@

$(VENV)/dev: pyproject.toml | $(VENV)/linked
	$(INSTALL) '.[dev]'
	@touch $@
