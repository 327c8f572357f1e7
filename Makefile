# PYTHON makes the virtual environment. To use an environment of your own: make TARGET PY=python3
PYTHON ?= python3
PY = .venv/bin/python
READY = $(if $(filter .venv/bin/python,$(PY)),.venv/installed)

.PHONY: demo setup test lint bench gpu-check

demo: $(READY)
	rm -rf runs/demo
	$(PY) -m stpnt_lab train quickstart --out runs/demo
	@$(PY) -m stpnt_lab inspect runs/demo

setup: $(READY)

test: $(READY)
	$(PY) -m pytest -q -n auto --maxprocesses 4

lint: $(READY)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	PATH="$(dir $(PY)):$$PATH" lint-imports

# The C++ peer builds against the installed torch, and for the CPU only when it finds no nvcc.
bench: $(READY)
	$(PY) -m pip install -q -c constraints.txt transformers==5.27.1 setuptools wheel
	PATH=/usr/bin:/bin $$($(PY) -c 'import sys; print(sys.executable)') -m pip install -q \
		--no-build-isolation pytorch-fast-transformers==0.4.0
	$(PY) -m pip install -q --no-deps dnc==1.1.0 gym-anytrading==2.0.0
	$(PY) -m benchmarks.attention
	$(PY) -m benchmarks.language_model
	$(PY) -m benchmarks.stpn
	$(PY) -m benchmarks.dnc
	$(PY) -m benchmarks.dqn
	$(PY) -m benchmarks.market
	$(PY) -m benchmarks.wide
	$(PY) -m benchmarks.race

gpu-check: $(READY)
	$(PY) -m benchmarks.gpu_check $(PARTS)

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("stpnt needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PY) -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@
