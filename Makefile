PYTHON ?= python3
BIN = .venv/bin
# The tests run on the Python 3.14 that comes with ocloc 26, and the quick ones also on 3.15.
PYTHON_PREFIX = .toolchains/ocloc-26/usr
QUICK_VENV = build/quick-venv

.PHONY: demo quick test lint bench setup

demo: setup
	@$(BIN)/python -m bench.demo

# The unit tests, which need no compiler.
quick: $(QUICK_VENV)/installed
	$(QUICK_VENV)/bin/pytest tests/unit

test: setup
	$(BIN)/python -m fixtures.toolchains icpx-2025 icpx-2024 oneapi-2026 ocloc-22 gpu nvcc clang \
		clang-21 flang-21 gcc-offload cuda libomptarget mold nginx sccache slurm python-3.15 utilities
	$(MAKE) quick PYTHON=.toolchains/python-3.15/bin/python QUICK_VENV=build/quick-venv-3.15
	$(BIN)/pytest -n auto --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

bench: setup
	$(BIN)/python -m bench $(SUITES)

# An installed wheel comes with its bytecode; without this, timings would include compiling it.
setup: .venv/installed
	@$(BIN)/python -m compileall -q pruner

# Debian's Python looks for pip's wheel in a system directory, so run the unpacked wheel directly.
.venv/installed: pyproject.toml
	$(PYTHON) -m fixtures.toolchains ocloc-26
	$(PYTHON_PREFIX)/bin/python3.14 -m compileall -q -j0 $(PYTHON_PREFIX)/lib/python3.14
	$(PYTHON_PREFIX)/bin/python3.14 -m venv --clear --without-pip .venv
	$(BIN)/python $$(echo $(PYTHON_PREFIX)/share/python-wheels/pip-*.whl)/pip install --quiet \
		--ignore-installed pip --editable '.[dev]'
	touch $@

$(QUICK_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(QUICK_VENV)
	$(QUICK_VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@
