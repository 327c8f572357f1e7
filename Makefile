# PYTHON makes the virtual environment. To use an environment of your own: make TARGET PY=python3
PYTHON ?= python3
PY = .venv/bin/python
READY = $(if $(filter .venv/bin/python,$(PY)),.venv/installed)

# The two ends of what we accept. Triton 3.6's interpreter fails under NumPy 2.4.
PYTHON_newest = 3.15
PYTHON_oldest = 3.12
PINS_oldest = torch==2.11.0 triton==3.6.0 "numpy<2.4"
UNPINNED_oldest = torch|triton|numpy

.PHONY: demo setup test test-interpreter test-widths test-newest test-oldest lint bench gpu-check

demo: $(READY)
	rm -rf runs/demo
	$(PY) -m stpnt_lab train quickstart --out runs/demo
	@$(PY) -m stpnt_lab inspect runs/demo

setup: $(READY)

# TESTS names some files or folders, in place of all.
test: $(READY)
	$(PY) -m pytest -q -rs -n auto --maxprocesses 4 $(TESTS)

# fla's kernels under Triton's interpreter, which must be chosen before Triton is imported.
test-interpreter: $(READY)
	TRITON_INTERPRET=1 $(PY) -m pytest -q -rs -n auto --maxprocesses 4 -m "not cuda" tests/stpnt/test_fla.py

# The Numba kernels with the tiles of other processors. STPNT_VECTORS changes no instruction set,
# and the stand-in for AVX2 only takes instructions away, from a processor that has AVX-512.
KERNEL_TESTS = $(PY) -m pytest -q -n auto --maxprocesses 4 --dist loadfile tests/stpnt/test_kernels.py \
	tests/ponder/test_memory.py -k "test_kernels or fused_values"
AS_AVX2 = NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+f16c,+bmi,+bmi2 \
	ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2
test-widths: $(READY)
	set -e; own=$$($(PY) -c 'from stpnt.ops.target import VECTORS; print(VECTORS.name)'); \
	for other in avx512 avx2 neon; do \
		case $$own:$$other in \
			$$other:*) ;; \
			avx512:avx2) $(AS_AVX2) $(KERNEL_TESTS) ;; \
			*) STPNT_VECTORS=$$other $(KERNEL_TESTS) ;; \
		esac; \
	done

test-newest test-oldest: test-%: .venv-%/installed
	$(MAKE) test test-interpreter PY=.venv-$*/bin/python

lint: $(READY)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	PATH="$(dir $(PY)):$$PATH" lint-imports

# The C++ peer builds against the installed torch, and for the CPU only when it finds no nvcc.
# With the flags that Python was built with, its loops may not be vectorised at all.
PEER_FLAGS = -O3 -march=native
bench: $(READY)
	$(PY) -m pip install -q -c constraints.txt transformers==5.27.1 setuptools wheel
	PATH=/usr/bin:/bin CFLAGS="$(PEER_FLAGS)" CXXFLAGS="$(PEER_FLAGS)" \
		$$($(PY) -c 'import sys; print(sys.executable)') -m pip install -q --no-cache-dir \
		--no-build-isolation pytorch-fast-transformers==0.4.0
	$(PY) -m pip install -q --no-deps dnc==1.1.0 gym-anytrading==2.0.0
	$(PY) -m benchmarks.attention
	$(PY) -m benchmarks.language_model
	$(PY) -m benchmarks.stpn
	$(PY) -m benchmarks.dnc
	$(PY) -m benchmarks.dqn
	$(PY) -m benchmarks.market
	$(PY) -m benchmarks.price_files
	$(PY) -m benchmarks.tokenizing
	$(PY) -m benchmarks.boundaries
	$(PY) -m benchmarks.gate_logging
	$(PY) -m benchmarks.wide
	$(PY) -m benchmarks.commands
	$(PY) -m benchmarks.race war-and-peace
	$(PY) -m benchmarks.race wikitext-2

gpu-check: $(READY)
	$(PY) -m benchmarks.gpu_check $(PARTS)

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 12) or sys.exit("stpnt needs Python 3.12 or later: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv
	$(PY) -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@

# Under pyenv, .python-version hides every other Python unless PYENV_VERSION names it.
.venv-%/installed: pyproject.toml constraints.txt
	PYENV_VERSION=$(PYTHON_$*) python$(PYTHON_$*) -m venv --clear $(@D)
	grep -Ev '^($(UNPINNED_$*))==' constraints.txt > $(@D)/constraints.txt
	$(@D)/bin/python -m pip install -q -c $(@D)/constraints.txt $(PINS_$*) -e ".[dev]"
	touch $@
