# Each target sets up its own virtual environment, from a plain Python 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
RUN ?= runs/digits
BIN := $(VENV)/bin
# uv installs in seconds what takes pip minutes; pip, which knows the user's mirror, is the fallback.
install = ($(BIN)/python -m pip install --quiet uv \
	&& $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '$(1)') \
	|| $(BIN)/python -m pip install --editable '$(1)'

.PHONY: demo test lint docs bundle

demo: $(VENV)/.installed
	$(BIN)/jaxreject train half_digits --cost 0.1 --out $(RUN)

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

docs: $(VENV)/.installed-dev
	$(BIN)/python docs/tools/build.py

bundle: $(VENV)/.installed
	$(BIN)/python -m experiments.bundle.pack

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxreject needs Python 3.11 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(call install,.)
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(call install,.[dev])
	@touch $@ $(VENV)/.installed
