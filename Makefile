PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
WITH_BROWSER := $(VENV)/.browser
TOOLS := $(BIN)/python -m tools
PYTEST := GOGC=400 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 4 --dist worksteal
KUBELET := src/gpu_control_plane/agent/kubelet
VERSION := $(shell sed -n 's/^appVersion: //p' module/Chart.yaml)
OLDEST_KUBERNETES := $(shell sed -n 's/^  kubernetes: ">= \(.*\)"/\1/p' module/module.yaml)

BUILDER ?= $(notdir $(firstword $(shell for b in docker podman buildah; do command -v $$b; done)))
TAGGED_IMAGE = $(IMAGE)$(if $(findstring :,$(notdir $(IMAGE))),,:$(VERSION))
MODULES_MODULE_TAG ?= v$(VERSION)
MODULE_REPO = $(MODULES_MODULE_SOURCE)/gpu-control-plane
export MODULES_MODULE_TAG

.PHONY: help demo sandbox test test-long test-oldest test-gpu test-browser e2e bench soak lint format generate picture image hooks bundle werf-build constraints clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-12s %s\n", $$1, $$2}' Makefile

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[agent,sandbox,dev]'
	touch $@

$(WITH_BROWSER): $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[browser]'
	touch $@

demo: $(READY) ## Tour the inventory on a local control plane with simulated GPUs
	@$(BIN)/gpuctl demo

sandbox: $(READY) ## Keep that cluster running until Ctrl-C
	@$(BIN)/gpuctl sandbox

test: $(READY) ## Run the tests that need no GPU or root, less the long ones; with ARGS, pytest chooses among all
	$(BIN)/python -m compileall -q src
	$(PYTEST) $(or $(ARGS),-m 'not long')

test-long: $(READY) ## Run the long tests: faults, restores, upgrades and whole sandboxes
	$(BIN)/python -m compileall -q src
	$(PYTEST) -m long $(ARGS)

test-oldest: $(READY) ## Run the cluster and chart tests on the oldest Kubernetes that we support
	$(BIN)/python -m compileall -q src
	TEST_KUBERNETES=$(OLDEST_KUBERNETES) $(PYTEST) tests/cluster tests/module $(ARGS)

test-gpu: $(READY) ## Compare the agent with nvidia-smi on a real card, changing nothing
	$(BIN)/pytest tests/gpu

test-browser: $(WITH_BROWSER) ## Drive gpuctl web through every page and action; needs Chromium (apt-get install chromium)
	$(BIN)/pytest tests/browser $(ARGS)

e2e: $(READY) ## Build the image and install the chart on a real kubelet; needs root
	$(BIN)/python -m tests.e2e $(ARGS)

bench: $(WITH_BROWSER) ## Measure the choice of cards, admission, the controller and the web page; ARGS names other sizes; needs Chromium
	$(BIN)/python -m benchmarks.preferred
	$(BIN)/python -m benchmarks.admission
	$(BIN)/python -m benchmarks.scale $(ARGS)
	$(BIN)/python -m benchmarks.dra $(lastword $(ARGS))
	$(BIN)/python -m benchmarks.web $(lastword $(ARGS))

soak: $(READY) ## A quarter of an hour of churn and random faults, and a longer run of the fuzzers and histories
	$(BIN)/pytest --numprocesses 2 --hypothesis-profile soak -rP tests/soak \
		tests/unit/test_fuzz.py tests/unit/test_handover.py tests/unit/test_properties.py \
		tests/agent/test_layouts.py

lint: $(READY) ## Check format, style, types and import layers
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(READY) ## Format the code and fix what ruff can
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

generate: $(READY) ## Write the CRDs, schemas, default values and dashboards of module/; compile the .proto
	$(TOOLS) generate module
	$(BIN)/python -m grpc_tools.protoc -I $(KUBELET) -o $(KUBELET)/messages.binpb messages.proto

picture: $(WITH_BROWSER) ## Draw the README's pictures, from a sandbox; needs Chromium
	$(BIN)/python -m tools.picture docs/status.svg docs/web.png

image: ## Build IMAGE and push it; BASE, BUILDER and PUSH=no are optional
	$(if $(IMAGE),,$(error name the image: make image IMAGE=registry.example.com/gpu-control-plane))
	$(if $(BUILDER),,$(error there is no docker, podman or buildah; install one))
	$(if $(filter-out yes no,$(PUSH)),$(error PUSH is yes or no))
	$(BUILDER) build --file Containerfile --tag $(TAGGED_IMAGE) $(if $(BASE),--build-arg BASE=$(BASE)) .
	$(if $(filter no,$(PUSH)),,$(BUILDER) push $(TAGGED_IMAGE))

hooks: $(READY) ## Write the hooks' executable into module/hooks/
	@$(TOOLS) hooks module module/hooks

bundle: $(READY) ## Assemble Deckhouse's bundle in build/bundle/; DIGEST is our image's, NVIDIA_DIGESTS is 'NAME=DIGEST ...'
	@$(TOOLS) bundle module build/bundle '$(MODULES_MODULE_TAG)' --digest '$(DIGEST)' \
		$(foreach pair,$(NVIDIA_DIGESTS),--nvidia-digest '$(pair)')

werf-build: ## Build the module with werf, and publish it in MODULES_MODULE_SOURCE
	$(if $(MODULES_MODULE_SOURCE),,$(error set MODULES_MODULE_SOURCE, such as registry.example.com/modules))
	werf build --repo $(MODULE_REPO)
	werf export bundle --repo $(MODULE_REPO) --tag $(MODULE_REPO):$(MODULES_MODULE_TAG)
	werf export release-channel-version --repo $(MODULE_REPO) \
		--tag $(MODULE_REPO)/release:$(MODULES_MODULE_TAG) \
		--tag $(MODULES_MODULE_SOURCE):gpu-control-plane

constraints: ## Pin the newest version of every dependency
	rm -rf $(VENV)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[agent,sandbox,dev,browser]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean: ## Remove the virtual environment and caches
	rm -rf $(VENV) .*_cache build dist module/hooks
