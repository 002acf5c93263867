PYTHON ?= python3
BIN = .venv/bin
EMULATOR = ci/cupy-emulator
INSTALL = $(BIN)/python -m pip install --quiet
# These would hold OpenBLAS to an older processor's kernels.
BENCH = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python
# Two test processes fill two cores, and further threads would only wait for one another.
ONE_THREAD = OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1
PYTEST = -m pytest -q --numprocesses 2 --dist worksteal
# Or every process that a test starts would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

NATIVE = setup.py $(wildcard gpupca/_backends/cpu/native/*.[ch])

.PHONY: native demo test test-cupy test-single-cell lint campaign campaign-cupy bench bench-all
.PHONY: wheels rehearse-gpu docs

# The compiled kernels, beside their sources. Installing builds them too.
native: .venv/test .venv/native

demo: .venv/demo .venv/native
	$(BIN)/python docs/demo.py

test: native
	$(ONE_THREAD) $(BIN)/python $(PYTEST)

# The real CuPy on a CPU, not a GPU run. ci/cupy-emulator/README.md lists the RIG_ variables.
CUPY ?= 14.3
RIG_DEVICES ?= 2
ON_EMULATOR = $(ONE_THREAD) RIG_DEVICES=$(RIG_DEVICES) $(EMULATOR)/run .venv-cupy-$(CUPY)
test-cupy: .venv-cupy-$(CUPY)/built .venv/native
	GPUPCA_BACKENDS=cupy,cupy-portable SCIPY_ARRAY_API=1 $(ON_EMULATOR) $(PYTEST) -m cupy
	GPUPCA_BACKENDS=cupy RIG_SANITIZE=1 \
	  $(ON_EMULATOR) -m pytest -q --capture=sys tests/backends/cuda/test_cuda_bounds.py

# What ci/gpu needs on a machine with no network, for that machine's Python on x86-64 Linux.
WHEELS_PYTHON ?= 3.12
wheels: .venv/pip
	rm -rf .wheels
	$(BIN)/python -m pip download --quiet --dest .wheels --group gpu --no-deps --only-binary :all: \
	  --python-version $(WHEELS_PYTHON) \
	  --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64

rehearse-gpu: .venv-bare/built wheels
	ci/gpu-rehearsal

test-single-cell: .venv-single-cell/built .venv/native
	$(ONE_THREAD) .venv-single-cell/bin/python -m pytest -q \
	  tests/single_cell tests/sources/test_annotated.py

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual as a site, in site/. A warning is an error.
docs: .venv/docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

campaign: native
	$(BIN)/python -m tests.contract.campaign
	$(BIN)/python -m tests.contract.campaign 1000 --compiled
	$(BIN)/python -m tests.contract.campaign 1000 --krylov
	$(BIN)/python -m tests.contract.campaign 1000 --polished
	$(BIN)/python -m tests.contract.campaign_each
	$(BIN)/python -m tests.contract.campaign_models

campaign-cupy: .venv-cupy-$(CUPY)/built .venv/native
	for card in h100 ada; do \
	  RIG_CARD=$$card $(ON_EMULATOR) -m tests.contract.campaign --cuda || exit; \
	  RIG_CARD=$$card $(ON_EMULATOR) -m tests.contract.campaign 1000 --cuda --narrow || exit; \
	  RIG_CARD=$$card $(ON_EMULATOR) -m tests.contract.campaign 1000 --cuda --float16 || exit; \
	done

# ONLY selects cases, as in: make bench ONLY=distilgpt2
bench: .venv/bench .venv/native
	$(BENCH) -m pytest bench/bench_fit.py -k "$(ONLY)"

bench-all: .venv/bench .venv/native
	$(BENCH) -m bench.native --variants avx512 avx2 > bench/results/native.md
	$(BENCH) -m pytest bench/bench_fit.py --table bench/results/fit.md
	$(BENCH) -m pytest bench/bench_large.py bench/bench_kernels.py --table bench/results/large.md
	$(BENCH) -m bench.breadth > bench/results/breadth.md
	$(BENCH) -m bench.escalation > bench/results/escalation.md
	$(BENCH) -m bench.scaling docs/scaling.png > bench/results/scaling.md
	$(BENCH) -m bench.planner 2 > bench/results/planner.txt
	$(BENCH) -m bench.refits > bench/results/refits.md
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
.venv/test .venv/bench .venv/docs: .venv/%: pyproject.toml .venv/pip
	$(INSTALL) --editable ".[all]" --group $*
	touch $@

# This group includes the others that CI needs, and installing compiles the kernels.
.venv/ci: pyproject.toml $(NATIVE) .venv/pip
	rm -f gpupca/_backends/cpu/native/*.so
	$(INSTALL) --editable ".[all]" --group ci
	touch $@ .venv/test .venv/docs .venv/demo .venv/native

# Makes the target's folder an environment that borrows from .venv whatever it does not install.
SITE = -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
define BORROWING_ENVIRONMENT
rm -rf $(@D)
$(BIN)/python -m venv --without-pip $(@D)
$(BIN)/python $(SITE) > "$$($(@D)/bin/python $(SITE))/borrowed.pth"
endef

# An environment for one CuPy and its emulator.
EMULATOR_SOURCES = $(shell find $(EMULATOR) -type f -not -name '*.pyc' -not -name '*.md')
.venv-cupy-%/built: $(EMULATOR_SOURCES) | .venv/test
	$(BORROWING_ENVIRONMENT)
	$(EMULATOR)/build $(@D) $*
	touch $@

# Like a GPU machine: nothing is borrowed. PYENV_VERSION lets pyenv's shim find the interpreter.
.venv-bare/built: $(EMULATOR_SOURCES)
	rm -rf $(@D)
	PYENV_VERSION=3.12 python3.12 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile \
	  "numpy==2.5.*" scipy scikit-learn pytest pytest-xdist
	$(EMULATOR)/build $(@D) 14.2
	touch $@

# scanpy needs an older pandas, so it gets an environment too.
.venv-single-cell/built: pyproject.toml | .venv/test
	$(BORROWING_ENVIRONMENT)
	$(@D)/bin/python -m pip install --quiet --no-compile --group single-cell
	touch $@
