PYTHON ?= python3
BIN = .venv/bin
EMULATOR = ci/cupy-emulator
INSTALL = $(BIN)/python -m pip install --quiet
# These would hold OpenBLAS to an older processor's kernels.
BENCH = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python

NATIVE = setup.py $(wildcard gpupca/_backends/cpu/native/*.[ch])

.PHONY: native demo test test-cupy test-single-cell lint campaign bench bench-all

# The compiled kernels, beside their sources. Installing builds them too.
native: .venv/test .venv/native

demo: .venv/demo .venv/native
	$(BIN)/python docs/demo.py

# Idle BLAS threads would spin on the other test process's core.
test: native
	OPENBLAS_THREAD_TIMEOUT=10 $(BIN)/python -m pytest -q --numprocesses 2

# The real CuPy on a CPU, not a GPU run. ci/cupy-emulator/README.md lists the RIG_ variables.
CUPY ?= 14.3
RIG_DEVICES ?= 2
test-cupy: .venv-cupy-$(CUPY)/built .venv/native
	RIG_DEVICES=$(RIG_DEVICES) GPUPCA_BACKENDS=cupy,cupy-portable SCIPY_ARRAY_API=1 OPENBLAS_NUM_THREADS=1 \
	  $(EMULATOR)/run .venv-cupy-$(CUPY) -m pytest -q --numprocesses 2 -m cupy

test-single-cell: .venv-single-cell/built .venv/native
	.venv-single-cell/bin/python -m pytest -q tests/single_cell tests/sources/test_annotated.py

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

campaign: native
	$(BIN)/python -m tests.contract.campaign
	$(BIN)/python -m tests.contract.campaign 1000 --compiled
	$(BIN)/python -m tests.contract.campaign 1000 --krylov
	$(BIN)/python -m tests.contract.campaign_models

# ONLY selects cases, as in: make bench ONLY=distilgpt2
bench: .venv/bench .venv/native
	$(BENCH) -m pytest bench/bench_fit.py -k "$(ONLY)"

bench-all: .venv/bench .venv/native
	$(BENCH) -m bench.native > bench/results/native.md
	$(BENCH) -m pytest bench/bench_fit.py --table bench/results/fit.md
	$(BENCH) -m pytest bench/bench_large.py bench/bench_kernels.py --table bench/results/large.md
	$(BENCH) -m bench.escalation > bench/results/escalation.md
	$(BENCH) -m bench.scaling docs/scaling.png > bench/results/scaling.md
	$(BENCH) -m bench.planner 2 > bench/results/planner.txt
	$(BENCH) -m bench.accuracy > bench/results/accuracy.md

.venv/pip:
	$(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	touch $@

# The old library goes first, so that a failed build cannot leave it to be tested.
.venv/native: $(NATIVE) .venv/pip
	$(INSTALL) "setuptools>=77"
	rm -rf build/lib.* gpupca/_backends/cpu/native/*.so
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

.venv/demo: pyproject.toml .venv/pip
	$(INSTALL) --editable ".[sklearn]"
	touch $@

# Each of these is a dependency group in pyproject.toml.
.venv/test .venv/ci .venv/bench: .venv/%: pyproject.toml .venv/pip
	$(INSTALL) --editable ".[all]" --group $*
	touch $@

# An environment for one CuPy and its emulator. It borrows every other library from .venv.
SITE = -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
.venv-cupy-%/built: $(shell find $(EMULATOR) -type f -not -name '*.pyc' -not -name '*.md') | .venv/test
	rm -rf $(@D)
	PYTHON=$(BIN)/python $(EMULATOR)/build $(@D) $*
	$(BIN)/python $(SITE) > "$$($(@D)/bin/python $(SITE))/borrowed.pth"
	touch $@

# scanpy needs an older pandas, so it gets an environment too, which borrows the rest.
.venv-single-cell/built: pyproject.toml | .venv/test
	rm -rf $(@D)
	$(BIN)/python -m venv --without-pip $(@D)
	$(BIN)/python $(SITE) > "$$($(@D)/bin/python $(SITE))/borrowed.pth"
	$(@D)/bin/python -m pip install --quiet --group single-cell
	touch $@
