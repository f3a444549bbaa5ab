PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: help demo sandbox test test-gpu lint format generate constraints clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-12s %s\n", $$1, $$2}' Makefile

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[agent,sandbox,dev]'
	touch $@

demo: $(READY) ## Tour the inventory on a local control plane with simulated GPUs
	@$(BIN)/gpuctl demo

sandbox: $(READY) ## Keep that cluster running until Ctrl-C
	@$(BIN)/gpuctl sandbox

test: $(READY) ## Run every test that needs no GPU; ARGS goes to pytest
	$(BIN)/pytest $(ARGS)

test-gpu: $(READY) ## Compare the agent with nvidia-smi on a real card, changing nothing
	$(BIN)/pytest tests/gpu

lint: $(READY) ## Check format, style, types and import layers
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(READY) ## Format the code and fix what ruff can
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

generate: $(READY) ## Write module/crds/ from the types in api/
	$(BIN)/python -m gpu_control_plane.api.crds module/crds

constraints: ## Pin the newest version of every dependency
	rm -rf $(VENV)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[agent,sandbox,dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean: ## Remove the virtual environment and caches
	rm -rf $(VENV) .*_cache build dist
