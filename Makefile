BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Root must leave no files of its own in the checkout.
AS_ROOT := $(SUDO) env PYTHONDONTWRITEBYTECODE=1
FOR_TESTS := $(SUDO) $(if $(SUDO),--preserve-env) env PYTHONDONTWRITEBYTECODE=1
PYTEST := $(FOR_TESTS) $(BIN)/pytest
# In a PID namespace, a trace of the whole machine probes only the tests' programs. sh reaps orphans.
PYTEST_APART := $(FOR_TESTS) unshare --pid --fork --mount-proc --kill-child sh -c '"$$@"; exit' sh $(BIN)/pytest
SIDE_BY_SIDE := --numprocesses 2 --dist worksteal
# Guests need no root. Each takes one core.
PYTEST_VM := $(BIN)/pytest tests/vm --numprocesses 2 --dist loadgroup

explain_sudo = @[ -z "$(SUDO)" ] || echo "Using sudo: $(1) loads BPF programs into the kernel, which needs root."

.PHONY: docs examples wheels run test test-slow test-vm fuzz lint bench soak clean

run:
	@sh scripts/setup.sh run
	$(call explain_sudo,the demo)
	$(AS_ROOT) $(BIN)/jtrace demo

test: lint
	$(call explain_sudo,the test suite)
ifdef TESTS
	$(PYTEST_APART) $(TESTS)
else
	$(PYTEST) -m 'not alone and not slow' $(SIDE_BY_SIDE)
	$(PYTEST) -m 'alone and not whole_machine and not slow'
	$(PYTEST_APART) -m 'whole_machine and not slow'
endif

test-slow:
	@sh scripts/setup.sh test
	$(call explain_sudo,the test suite)
	$(PYTEST_APART) -m 'slow and not alone' $(SIDE_BY_SIDE)
	$(PYTEST_APART) -m 'slow and alone'

test-vm:
	@sh scripts/setup.sh test-vm
	$(PYTEST_VM) $(TESTS)

examples:
	@sh scripts/setup.sh test
	$(call explain_sudo,the manual)
	$(FOR_TESTS) JTRACE_ALL_EXAMPLES=1 $(BIN)/pytest tests/docs -k examples_run $(SIDE_BY_SIDE)

docs:
	@sh scripts/setup.sh run
	$(BIN)/python scripts/write_reference.py >docs/reference.md

wheels:
	@sh scripts/setup.sh run
	$(BIN)/python -c 'import build.env' 2>/dev/null || $(BIN)/pip install --quiet build
	JTRACE_MACHINE=x86_64 $(BIN)/pyproject-build
	JTRACE_MACHINE=aarch64 $(BIN)/pyproject-build

FUZZ_SECONDS ?= 60
fuzz:
	@sh scripts/setup.sh test
	$(BIN)/python -c 'import atheris' 2>/dev/null || $(BIN)/pip install --quiet 'atheris>=3'
	PYTHONPATH=tests $(BIN)/python -m fuzz $(FUZZ_SECONDS) $(FUZZ)

lint:
	@sh scripts/setup.sh test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy jtrace benchmarks setup.py
	$(BIN)/lint-imports

bench:
	@sh scripts/setup.sh bench
	$(call explain_sudo,each benchmark)
	$(AS_ROOT) $(BIN)/python -m benchmarks $(NAMES)

soak:
	@sh scripts/setup.sh bench
	$(call explain_sudo,the soak)
	$(AS_ROOT) $(BIN)/python -m benchmarks.soak

clean:
	rm -rf .venv .vm build dist *.egg-info ebpf/*.o jtrace/*/*.so
