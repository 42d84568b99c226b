# For another interpreter, name it and a folder of its own: make test PYTHON=python3.14 VENV=.cache/3.14
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
LOWEST := .cache/lowest
# The tests start Python hundreds of times, and each start takes twice as long without bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lowest lint bench interop chaos fuzz schema clean

demo: $(VENV)/.product
	$(BIN)/spanscore demo $(if $(DURATION),--duration $(DURATION))

test: $(VENV)/.tools
	$(BIN)/pytest -n 3 --dist loadgroup $(ARGS)

lowest:
	$(MAKE) VENV=$(LOWEST) $(LOWEST)/.lowest
	$(MAKE) VENV=$(LOWEST) test

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.tools
	$(INSTALL) --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(VENV)/.tools
	$(BIN)/python -m tests.chaos $(ARGS)
	$(if $(ARGS),,$(BIN)/pytest -m interop tests/chaos)

fuzz: $(VENV)/.tools
	FUZZ=60 $(BIN)/pytest --timeout=0 tests/fuzz tests/judges/test_student.py $(ARGS)

# With no path of its own, so that one in ARGS narrows the run.
interop: $(VENV)/.tools
	$(BIN)/pytest -m interop -o testpaths=tests/interop $(ARGS)

schema: $(VENV)/.product
	$(BIN)/spanscore schema > config/spanscore.schema.json

clean:
	rm -rf .venv .cache dist .*_cache .hypothesis

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "spanscore needs Python 3.11 or later; run make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

$(VENV)/.product: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --constraint constraints.txt --editable .
	touch $@

$(VENV)/.tools: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@ $(VENV)/.product

# Lowers the product's own dependencies. A test tool keeps its pinned version unless that needs a higher one.
$(LOWEST)/.lowest: $(LOWEST)/.tools
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct pyproject.toml > $(LOWEST)/lowest.txt
	$(INSTALL) --exact --constraint $(LOWEST)/lowest.txt --editable '.[dev]'
	touch $@
