PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: all setup test lint blocks benchmarks signoff clean

all: setup ## The main job: Verilog, verification, cycles, tokens per second
	$(BIN)/bit2rack demo

setup: $(INSTALLED) ## The virtual environment and the simulators
	$(BIN)/bit2rack setup

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "bit2rack needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch $@

test: setup lint
	$(BIN)/pytest -n auto --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright

blocks: setup ## Measure the presets again after a change to the RTL
	for preset in rubin blackwell-ultra blackwell hopper; do \
		$(BIN)/bit2rack characterize --preset $$preset -o common/blocks/$$preset.json || exit; done

benchmarks: setup
	$(BIN)/python benchmarks/bulk_driver.py

signoff: test ## Slow evidence, kept out of CI
	$(BIN)/bit2rack verify --variants --seeds 2

clean:
	rm -rf .venv build *.egg-info
