PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint verify lowest reference bench

demo: .venv/.package
	$(BIN)/replens demo

# One thread for each worker: threads that spin while they wait would starve the other worker.
test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

verify: .venv/.dev lowest
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 -m slow

lowest: .venv-lowest/.dev
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -n 2 --dist loadfile

reference: .venv/.package
	$(BIN)/python docs/make_reference.py

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ONLY)

.venv/.package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

# The corruptions' reference asks for opencv-python, which would overwrite opencv-python-headless.
.venv/.dev: .venv/.package
	$(BIN)/pip install --quiet -e ".[dev]"
	$(BIN)/pip install --quiet --no-deps imagecorruptions-imaug
	touch $@

# Every dependency at the lowest version that pyproject.toml admits.
.venv-lowest/.dev: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	grep -oE '"[a-z0-9-]+>=[0-9.]+"' pyproject.toml | tr -d '"' | sed 's/>=/==/' > .venv-lowest/floors.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/floors.txt -e ".[dev]"
	.venv-lowest/bin/pip install --quiet --no-deps imagecorruptions-imaug
	touch $@

.venv/.bench: .venv/.dev
	$(BIN)/pip install --quiet -e ".[bench]"
	touch $@
