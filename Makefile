PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# The reference data; see docs/reference/data.md.
DATA ?= ../shared

.PHONY: all setup test lint blocks sm-figures asic-figures generic-library python-reference benchmarks accuracy claims calibration signoff synth asic mutate coverage long-tests million-packets full-size run-model variants your-rtl soak installs peers clean

all: setup ## The main job: Verilog, verification, cycles, tokens per second
	$(BIN)/bit2rack demo

setup: $(INSTALLED) ## The virtual environment and the simulators
	$(BIN)/bit2rack setup
	@# Where Python may not write bytecode by itself, every simulator would compile the source again.
	$(BIN)/python -m compileall -q bit2rack cli common golden rtl system_model tb

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "bit2rack needs Python 3.11 to 3.14; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch $@

# Tests are handed out one at a time, in the order of tests/conftest.py, which starts the long ones first.
PYTEST_ON_ALL_CORES := $(BIN)/pytest -n auto --dist load --maxschedchunk 1

# The linters use one core, and fetching the simulators mostly waits, so the two overlap.
test: $(INSTALLED)
	$(MAKE) --jobs 2 --output-sync setup lint
	$(PYTEST_ON_ALL_CORES)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright

python-reference: $(INSTALLED) ## Write docs/reference/python.md and its pages again after a change to a docstring or an option
	$(BIN)/python docs/python_reference.py

# They are named, so that no block from an installed package is shipped.
BUILT_IN_BLOCKS = $(BIN)/python -c 'import sys; from bit2rack.common.presets import PRESETS; print(*PRESETS[sys.argv[1]])'

blocks: setup ## Measure the presets again after a change to the RTL
	for preset in rubin blackwell-ultra blackwell hopper; do \
		$(BIN)/bit2rack characterize $$($(BUILT_IN_BLOCKS) $$preset) --preset $$preset -o common/blocks/$$preset.json || exit; done

sm-figures: setup ## Measure the report's timelines of the SM and its errors against a B200 again after a change to the RTL
	$(BIN)/python benchmarks/ship_sm_figures.py $(DATA)/measured/cycles

asic-figures: setup ## Measure the presets' area, period and energy again after a change to the RTL or to the flow
	$(BIN)/python benchmarks/ship_asic.py

ASAP7 = $(wildcard $(DATA)/cells/*.lib.gz)

generic-library: $(INSTALLED) ## Fit the generic cell library to ASAP7 again
	$(BIN)/python benchmarks/fit_generic_library.py $(ASAP7)

# The peer needs torch, so it gets an environment of its own.
PEER_VENV := build/benchmark-venv

$(PEER_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(PEER_VENV)
	$(PEER_VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable . torch==2.13.0 mmasim==2.1.1
	touch $@

ESTIMATOR_VENV := build/aiconfigurator-venv

$(ESTIMATOR_VENV)/.installed:
	$(PYTHON) -m venv $(ESTIMATOR_VENV)
	$(ESTIMATOR_VENV)/bin/python -m pip install --quiet aiconfigurator==0.12.0
	touch $@

benchmarks: setup $(PEER_VENV)/.installed $(ESTIMATOR_VENV)/.installed
	$(BIN)/python benchmarks/bulk_driver.py
	$(BIN)/python benchmarks/long_row.py
	$(BIN)/python benchmarks/fabric.py
	$(BIN)/python benchmarks/tile_scheduler.py
	$(BIN)/python benchmarks/tma_experts.py
	$(BIN)/python benchmarks/sm.py $(DATA)/measured/cycles
	$(BIN)/python benchmarks/sm_doubled_k.py
	$(BIN)/python benchmarks/sm_attention.py $(DATA)/measured/cycles
	$(BIN)/python benchmarks/sm_mechanisms.py docs/architecture/mechanisms.svg
	$(BIN)/python benchmarks/sm_clusters.py
	$(BIN)/python benchmarks/kernel_formula.py
	$(PEER_VENV)/bin/python benchmarks/golden_gemm.py
	$(BIN)/python benchmarks/golden_attention.py
	$(BIN)/python benchmarks/gemm_formats.py $(DATA)/tensors/activations.npy $(DATA)/tensors/weights.npy
	$(BIN)/python benchmarks/read_trace.py
	$(BIN)/python benchmarks/serve_trace.py $(DATA)/traces/azure_llm_2023_conv.csv
	$(BIN)/python benchmarks/ui.py
	$(BIN)/python benchmarks/explore.py build/explore.html
	$(BIN)/python benchmarks/sweep.py $(ESTIMATOR_VENV)/bin/aiconfigurator

MEASURED = $(DATA)/measured $(DATA)/measured/layers $(DATA)/measured/serving $(DATA)/measured/power
MODELS = --models $(DATA)/models --models $(DATA)/more_models

accuracy: $(INSTALLED) ## The tables of docs/architecture/accuracy.md, docs/architecture/power.md and docs/architecture/rack/lengths.md
	$(BIN)/python benchmarks/accuracy.py $(DATA)
	$(BIN)/python benchmarks/checks.py $(DATA)
	$(BIN)/python benchmarks/power.py $(DATA)
	$(BIN)/python benchmarks/settled_loops.py

claims: $(INSTALLED) ## The tables of docs/architecture/claims.md, and those of launches and mechanisms under docs/architecture/rack
	$(BIN)/python benchmarks/claims.py
	$(BIN)/python benchmarks/step_time.py

calibration: $(INSTALLED) ## Fit the shipped constants again after a change to the rack model, or to the blocks or their energies
	$(BIN)/bit2rack calibrate $(MEASURED) $(MODELS) -o system_model/constants/shipped.json

SIGNOFF := build/signoff
SIGNOFF_REPORT = $(BIN)/bit2rack report --signoff $(SIGNOFF) -o $(SIGNOFF)/report.html

# Runs bit2rack with the given arguments. A finished result, passed or failed, replaces the last and goes into the report.
define keep_and_report
mkdir -p $(SIGNOFF)
$(BIN)/bit2rack $(1) --resume --json > $(SIGNOFF)/.$@.json; status=$$?; \
if [ $$status -le 1 ] && [ -s $(SIGNOFF)/.$@.json ]; then \
	mv $(SIGNOFF)/.$@.json $(SIGNOFF)/$@.json && $(SIGNOFF_REPORT) || exit; fi; exit $$status
endef

signoff: coverage synth asic mutate long-tests million-packets full-size run-model variants your-rtl soak installs peers ## Slow evidence, kept out of CI

coverage: setup ## Planned bins, lines and port toggles; goes on where it stopped
	$(call keep_and_report,coverage)

mutate: setup ## 100 netlist mutants of each block; goes on where it stopped
	$(call keep_and_report,mutate)

synth: setup ## The tables of docs/verification/synthesis.md; fails if a target is missed, and goes on where it stopped
	$(BIN)/python benchmarks/synthesis.py $(SIGNOFF)/synth.json
	$(SIGNOFF_REPORT)

asic: setup ## The tables of docs/verification/asic.md; fails if a target is missed
	$(BIN)/python benchmarks/asic.py $(ASAP7)
	$(BIN)/python benchmarks/asic_gating.py

MILLION_PACKETS_TESTS := tests/tb/benches/test_counted_write.py
YOUR_RTL_TESTS := tests/tb/user_rtl tests/test_examples.py
FULL_SIZE_TESTS := tests/rtl/test_full_size.py
RUN_MODEL_TESTS := tests/tb/numerics/test_run_model.py
INSTALL_TESTS := tests/test_install.py
LIBRARY_TESTS := tests/peers

long-tests: setup ## Every test marked signoff that no other target runs: proofs, large builds and all recorded vectors
	$(PYTEST_ON_ALL_CORES) -m signoff \
		$(addprefix --ignore=,$(MILLION_PACKETS_TESTS) $(YOUR_RTL_TESTS) $(FULL_SIZE_TESTS) $(RUN_MODEL_TESTS) $(INSTALL_TESTS) $(LIBRARY_TESTS))

million-packets: setup ## From 71 senders through the counted-write receiver
	$(BIN)/pytest -m signoff --capture=no $(MILLION_PACKETS_TESTS)

your-rtl: setup ## The slower checks of a user's design, and of a user's block
	$(BIN)/pytest -m signoff $(YOUR_RTL_TESTS)

full-size: setup ## The 8 x 8 cores under Verilator
	$(BIN)/pytest -m signoff --capture=no $(FULL_SIZE_TESTS)

run-model: setup ## SmolLM2-135M generates two tokens on the SM's RTL, with golden's logits; it downloads 270 MB
	$(BIN)/pytest -m signoff --capture=no $(RUN_MODEL_TESTS)

variants: setup ## Every build of every block, on both simulators
	$(BIN)/bit2rack verify --variants

SOAK_SEEDS ?= 50
SOAK_TESTS := random*,reset*

soak: setup ## 1,100 seeded runs; see docs/verification/regressions.md
	$(call keep_and_report,verify --seeds $(SOAK_SEEDS) --test '$(SOAK_TESTS)' --tests-per-seed 1 --repeat-every 25)

installs: setup ## From a wheel and from a git URL, into fresh environments
	$(BIN)/pytest -m signoff $(INSTALL_TESTS)

# The libraries need torch, so they get an environment of their own.
LIBRARY_VENV := build/peers-venv

$(LIBRARY_VENV)/.installed: pyproject.toml constraints.txt $(LIBRARY_TESTS)/requirements.txt
	$(PYTHON) -m venv $(LIBRARY_VENV)
	$(LIBRARY_VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable . \
		--requirement $(LIBRARY_TESTS)/requirements.txt
	@# Transformer Engine cannot be imported without CUDA, so it goes where the other libraries won't find it.
	$(LIBRARY_VENV)/bin/python -m pip install --quiet --no-deps --upgrade --target $(LIBRARY_VENV)/transformer-engine \
		transformer-engine==2.21.0
	touch $@

peers: $(LIBRARY_VENV)/.installed ## The quantisers, checkpoints and run-model against torchao, ModelOpt, transformers and others
	$(LIBRARY_VENV)/bin/pytest -m signoff $(LIBRARY_TESTS)

clean:
	rm -rf .venv build *.egg-info
