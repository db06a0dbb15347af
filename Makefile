PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
OLDEST := .venv-oldest
GENERATOR := .venv/generator

.PHONY: demo test test-lengthy test-slow test-deploy test-ray test-image test-oldest
.PHONY: test-clients test-models test-fronts test-gpu-check soak fuzz lint
.PHONY: bench bench-shapes bench-chains bench-service bench-scaling bench-neighbours bench-sizing bench-proxies gpu-check
.PHONY: bench-datasets bench-video

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

# Triton, gradients, volumes, video, the browser, and servers that go wrong.
test-lengthy: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile -m "lengthy and not slow"

# Several fronts are the default on a real node. These are the tests of all that then crosses to
# the hub or is shared: jobs, stored fields and maps, limits, metrics, faults and stopping.
WITH_FRONTS := batching crowding deadlines faults fields limits observability plans rest security socket

test-fronts: $(READY)
	GRIDWARP_FRONTS=2 $(BIN)/pytest -n 2 --dist loadfile -m "not slow" \
		$(WITH_FRONTS:%=tests/service/test_%.py) tests/service/jobs/test_cameras.py \
		tests/service/grpc_api/test_lifetimes.py

test-models: .venv/.installed-models
	$(BIN)/pytest -m models tests/models

test-slow: $(READY)
	$(BIN)/pytest -m slow

# Needs Node 20, grpcurl, curl, jq, chromium, firefox and geckodriver. It installs the OpenAPI client
# generator itself.
test-clients: $(GENERATOR)/.installed
	PATH="$(CURDIR)/$(GENERATOR)/bin:$$PATH" $(BIN)/pytest -m clients tests/clients

# Needs helm, haproxy, Docker Compose, etcd, kube-apiserver and what test-ray needs, but no Docker
# engine or cluster.
test-deploy: .venv/.installed-deploy
	$(BIN)/pytest -m deploy tests/deploy --ignore tests/deploy/test_ray.py

# Needs unshare and ip, and root or user namespaces.
test-ray: .venv/.installed-ray
	$(BIN)/pytest -m deploy tests/deploy/test_ray.py

# Needs a Docker engine on Linux, or else root, buildah and debootstrap.
test-image: $(READY)
	$(BIN)/pytest -m image tests/deploy/test_image.py

# Those of test and test-lengthy, with every dependency at its floor.
test-oldest: $(OLDEST)/.installed
	NUMBA_CACHE_DIR=$(CURDIR)/$(OLDEST)/numba $(OLDEST)/bin/pytest -n 2 --dist loadfile \
		-m "not (slow or deploy or image or clients or models)" $(ARGS)

soak: $(READY)
	$(BIN)/python -m tests.soak
	$(BIN)/pytest -m slow tests/service/test_schema.py

fuzz: $(READY)
	$(BIN)/python -m tests.fuzz $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks.cpu

bench-shapes: $(READY)
	$(BIN)/python -m benchmarks.shapes

bench-chains: .venv/.installed-models
	$(BIN)/python -m benchmarks.chains

bench-service: $(READY)
	$(BIN)/python -m benchmarks.calls
	$(BIN)/python -m benchmarks.colour
	$(BIN)/python -m benchmarks.service

bench-datasets: $(READY)
	$(BIN)/python -m benchmarks.datasets

# Needs ffmpeg.
bench-video: $(READY)
	$(BIN)/python -m benchmarks.video

bench-scaling: $(READY)
	$(BIN)/python -m benchmarks.scaling

bench-neighbours: $(READY)
	$(BIN)/python -m benchmarks.neighbours

bench-sizing: $(READY)
	$(BIN)/python -m benchmarks.sizing

# Needs haproxy, and what test-ray needs.
bench-proxies: .venv/.installed-ray
	$(BIN)/python -m benchmarks.proxies

# For a CUDA host. It installs nothing: it takes .venv if there is one, else $(PYTHON), which needs
# the `server` extra, pytest, pytest-xdist and OpenCV.
RESULTS ?= out/gpu-check

gpu-check:
	$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON)) scripts/gpu_check.py --results "$(RESULTS)" $(ARGS)

# Every part of gpu-check, at tiny sizes on the CPU.
test-gpu-check: $(READY)
	$(BIN)/python scripts/gpu_check.py --results out/gpu-rehearsal --rehearse --patience 4

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	$(PYTHON) scripts/floors.py > $(OLDEST)/floors.txt
	$(OLDEST)/bin/pip install --quiet --requirement $(OLDEST)/floors.txt --editable ".[test]"
	touch $@

# An environment of its own, since it pins libraries that gridwarp uses too.
$(GENERATOR)/.installed: $(READY)
	$(PYTHON) -m venv $(GENERATOR)
	$(GENERATOR)/bin/pip install --quiet "openapi-python-client>=0.29"
	touch $@

.venv/.installed-deploy: $(READY)
	$(BIN)/pip install --quiet "kubernetes-validate>=1.35"
	touch $@

.venv/.installed-models: $(READY)
	$(BIN)/pip install --quiet kornia torchvision onnx onnxscript
	touch $@

.venv/.installed-ray: $(READY)
	$(BIN)/pip install --quiet --editable ".[ray]" s3fs "moto[server]"
	touch $@
