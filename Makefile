PYTHON ?= python3
BIN := .venv/bin
PROTO_OUT ?= .
LOWEST := .venv/lowest
LOWEST_TESTS ?= tests/e2e
TEST_TOOLS := spin mpich chromium openssl curl jq prometheus haproxy systemd-analyze docker-compose

# Tests start hundreds of Python processes, and without bytecode each would compile hasched again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test quick drills test-frameworks test-install test-docker test-lowest test-marathon-clients test-marathon-repositories test-traffic test-upgrade demo bench setup test-tools zookeeper traefik $(TEST_TOOLS) lint proto proto-check

test: .venv/installed
	@$(MAKE) --no-print-directory --jobs=2 lint test-tools
	$(BIN)/pytest -n 3 --dist worksteal -m 'not long'

# The tests that start no process. tests/quick.py finds out which those are.
quick: setup
	$(BIN)/pytest --quick --quiet -n 2 --dist worksteal -m 'not long and not slow'

drills: setup openssl curl jq
	$(BIN)/pytest -n 2 --dist worksteal tests/runbooks $(wildcard tests/docs)

# Apart from `test`, since it builds environments and downloads their packages.
test-install: setup openssl docker-compose
	$(BIN)/pytest tests/deploy/install

# Runs Toil and task_processing on our driver. Apart from `test`, since it downloads them.
test-frameworks: setup
	$(BIN)/pytest tests/ha/frameworks

# Marathon's Python client, the DC/OS CLI, Prometheus and Traefik 2, against `/v2`.
test-marathon-clients: setup prometheus traefik
	$(BIN)/pytest tests/api/test_marathon_clients.py tests/marathon_clients

# marathon-lb, and the Python client's own tests. MARATHON_LB and MARATHON_PYTHON name their folders.
test-marathon-repositories: setup haproxy
	$(BIN)/pytest -rP tests/marathon_clients/repositories

# Needs a Mesos with a Docker agent: see the top of the test file.
test-docker: setup
	$(BIN)/pytest tests/e2e/docker

# The end-to-end tests, with the oldest version of each dependency that pyproject.toml allows.
test-lowest: setup openssl mpich
	$(BIN)/pip install --quiet --disable-pip-version-check 'uv>=0.8'
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --python $(LOWEST) --resolution lowest-direct --editable '.[test]'
	PATH="$(CURDIR)/$(LOWEST)/bin:$(CURDIR)/$(BIN):$$PATH" pytest -n 2 --dist worksteal $(LOWEST_TESTS)

# Steady requests through HAProxy during 20 rollouts, drains and scale-downs. It takes 20 minutes.
test-traffic: setup haproxy
	$(BIN)/pytest -rP tests/balancer tests/e2e/test_traffic.py

# Upgrades a running cluster from the last release, whose code it takes from git's history.
test-upgrade: setup openssl
	$(BIN)/pytest tests/upgrade

demo: setup
	$(BIN)/python -m chaos.demo

bench: setup
	@bench/install-pymesos $(BIN)/python .venv/pymesos || echo 'Going on without pymesos.'
	$(BIN)/python -m bench $(BENCH)

setup: .venv/installed zookeeper

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

# One at a time, since apt-get takes a lock.
test-tools: .venv/installed
	@$(MAKE) --no-print-directory --jobs=1 zookeeper $(TEST_TOOLS)

zookeeper traefik $(TEST_TOOLS): .venv/installed
	@deploy/install-missing $@ $(BIN)/python

lint: proto-check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto:
	PATH="$(BIN):$$PATH" python -m grpc_tools.protoc --proto_path=hasched/proto=proto \
		--python_out=$(PROTO_OUT) --mypy_out=quiet:$(PROTO_OUT) proto/*.proto

proto-check: .venv/installed
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	$(MAKE) --silent proto PROTO_OUT="$$fresh" && \
	diff -rq -x __init__.py -x __pycache__ "$$fresh/hasched/proto" hasched/proto || \
	{ echo 'The generated code is stale: run `make proto`.'; exit 1; }
