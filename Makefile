PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench interop chaos fuzz schema clean

demo: .venv/.product
	$(BIN)/spanscore demo $(if $(DURATION),--duration $(DURATION))

test: .venv/.tools
	$(BIN)/pytest -n 3 --dist loadgroup $(ARGS)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.tools
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.tools
	$(BIN)/python -m tests.chaos $(ARGS)

fuzz: .venv/.tools
	FUZZ=60 $(BIN)/pytest --timeout=0 tests/fuzz $(ARGS)

interop: .venv/.tools
	$(BIN)/pytest -m interop tests/interop $(ARGS)

schema: .venv/.product
	$(BIN)/spanscore schema > config/spanscore.schema.json

clean:
	rm -rf .venv dist .*_cache .hypothesis

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "spanscore needs Python 3.11 or later; run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable .
	touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.product
