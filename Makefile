.DEFAULT_GOAL := help
.PHONY: help demo test test-slow lint bench gpu-check

# With PYTHON=... a target uses that interpreter as it is. Otherwise it creates .venv when that is missing.
ifndef PYTHON
PYTHON := .venv/bin/python
READY := .venv/.installed
endif

help: ## List the targets
	@grep -E '^[a-z-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 12

VERSION := $(shell cat .python-version)

.venv/.installed: pyproject.toml .python-version
	test -x .venv/bin/python$(VERSION) || python$(VERSION) -m venv --clear .venv
	.venv/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: $(READY) ## Draw two domains, and compare source-only with DAP
	$(PYTHON) -m uda_seg.demo run_dir=demo overwrite=true

test: $(READY) ## Run the quick tests
	$(PYTHON) -m pytest --quiet --numprocesses=2 --dist=worksteal

test-slow: $(READY) ## Test full-size models, ranks, kills, the wheel, the manual and the notebooks
	$(PYTHON) -m pytest --quiet --numprocesses=2 --dist=worksteal -m slow

lint: $(READY) ## Check style, types and the layering of imports
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(dir $(PYTHON))lint-imports --no-cache

bench: $(READY) ## Time each path beside the authors' way
	$(PYTHON) -m benchmarks

gpu-check: $(READY) ## Run the CUDA tests and benchmarks, with no network and no data set
	$(PYTHON) -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'torch finds no GPU.')"
	PYTHONPATH=$(CURDIR)/src $(PYTHON) -m pytest --quiet tests/test_cuda.py tests/test_cuda_graphs.py tests/test_gpu_path.py
	PYTHONPATH=$(CURDIR)/src $(PYTHON) -m benchmarks swap operators steps default_recipe
