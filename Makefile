PYTHON ?= python3
BIN := .venv/bin
PROTO_OUT ?= libs
# Tests spend much of their time waiting for processes, so four workers pay even on two cores.
PYTEST_FLAGS ?= --numprocesses=4 --dist=loadfile

.PHONY: setup demo test soak test-deploy test-lowest test-cgroup2 lint bench bench-scale proto requirements

setup: .venv/.installed

.venv/.installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Fairshare needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements.txt --editable .
	@touch $@

demo: setup
	@$(BIN)/fairshare demo

test: setup
	$(BIN)/pytest $(PYTEST_FLAGS)
	$(BIN)/pytest -m alone

# Builds the images and runs them, as root. It installs Compose and the Kubernetes programs itself.
test-deploy: setup
	@test "$$(id -u)" = 0 && command -v debootstrap docker >/dev/null \
		|| { echo "This needs root, Docker and Debian's debootstrap package."; exit 1; }
	CI=true $(BIN)/pytest -m deploy --timeout=1200 tests/deploy

# Runs the tests on the oldest version of each dependency that pyproject.toml allows.
test-lowest: setup
	env=$$(mktemp -d) && trap 'rm -r $$env' EXIT && \
	$(BIN)/uv venv --quiet --python=$(BIN)/python $$env && \
	$(BIN)/uv pip install --quiet --python=$$env --resolution=lowest-direct --editable . && \
	$(BIN)/uv pip freeze --quiet --python=$$env --exclude-editable >$$env/lowest.txt && \
	$(BIN)/uv pip install --quiet --python=$$env --constraint=$$env/lowest.txt --group=dev && \
	$$env/bin/pytest $(PYTEST_FLAGS) && \
	$$env/bin/pytest -m alone

# Boots a VM with cgroup v2 and systemd, as root, and runs the agent's tests of accounting there.
test-cgroup2:
	tests/cgroup2/vm.sh test

# Over an hour. SOAK_FLAGS='-k test_seed' SEEDS=7 runs one part, here one seed of faults.
soak: setup
	$(BIN)/pytest -m soak --capture=no --verbose $(SOAK_FLAGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	@out=$$(mktemp -d) && trap 'rm -r $$out' EXIT && $(MAKE) --silent proto PROTO_OUT=$$out && \
	for file in worker_pb2.py worker_pb2.pyi; do \
		cmp $$out/fairshare/protocol/$$file libs/fairshare/protocol/$$file \
			|| { echo "$$file is stale: run make proto"; exit 1; }; \
	done

# Time these on a machine that does nothing else. BENCH_FLAGS=--help lists what can be chosen.
bench: setup
	$(BIN)/python -m benchmarks.queues.compare $(if $(OUT),--out=$(OUT)) $(BENCH_FLAGS)

bench-scale: setup
	$(BIN)/python -m benchmarks.queues.scale $(if $(OUT),--out=$(OUT)) $(BENCH_FLAGS)

proto: setup
	$(BIN)/python -m grpc_tools.protoc --proto_path=libs --python_out=$(PROTO_OUT) --pyi_out=$(PROTO_OUT) \
		libs/fairshare/protocol/worker.proto

# Keeps the present pins where pyproject.toml allows. UV_FLAGS=--upgrade moves them all.
requirements:
	$(BIN)/uv pip compile --quiet --universal --python-version=3.11 --no-annotate --group=dev $(UV_FLAGS) \
		--custom-compile-command='make requirements' --output-file=requirements.txt pyproject.toml
