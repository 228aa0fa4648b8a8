PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# Without bytecode, importing torch takes twice as long.
INSTALL := $(UV) pip install --quiet --compile-bytecode
# In the order given: sorted by their numbers of tests, the slowest files would come last.
PYTEST := -m pytest -n 2 --dist loadfile --no-loadscope-reorder
QUICK := -m "not slow"

# uv then trusts the certificates that pip and the rest of the machine do.
export UV_SYSTEM_CERTS ?= true
# Cloud clients otherwise ask a metadata server who they are.
export NO_GCE_CHECK := true
export AWS_EC2_METADATA_DISABLED := true
export TPU_SKIP_MDS_QUERY := 1

.PHONY: setup demo test test-airflow2 test-torch test-system lint bench chaos constraints
.PHONY: bytecode system-containers system-parts system-airflow3 system-airflow2

setup: .venv/ready

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints/airflow3.txt uv

.venv/ready: pyproject.toml constraints/airflow3.txt | $(UV)
	@echo "Installing Airflow and torch into .venv (about 10 GB)"
	$(INSTALL) -p .venv -c constraints/airflow3.txt -e ".[all]" --group dev
	@touch $@

.venv-airflow2/ready: pyproject.toml constraints/airflow2.txt | .venv/ready
	$(UV) venv --quiet --allow-existing -p $(BIN)/python $(@D)
	$(INSTALL) -p $(@D) -c constraints/airflow2.txt -e . --group airflow-test
	@touch $@

.venv-torch/ready: pyproject.toml constraints/torch.txt | .venv/ready
	$(UV) venv --quiet --allow-existing -p $(BIN)/python $(@D)
	$(INSTALL) -p $(@D) -r constraints/torch.txt
	$(INSTALL) -p $(@D) --no-deps -e .
	@touch $@

demo: setup
	@if $(BIN)/python -c "import shutil, sys; sys.exit(not shutil.which('nvidia-smi'))" && \
	    $(BIN)/python -c "import sys, torch; sys.exit(not torch.cuda.is_available())"; then \
	  $(BIN)/accelbench run configs/demo.yaml --targets local-cuda --backends eager || exit; \
	  echo "XLA no longer runs on CUDA, so it is compared with eager on the CPU."; \
	fi; \
	backends=eager,xla; \
	if ! $(BIN)/python -c "import importlib.util as u, sys; sys.exit(not u.find_spec('torch_xla'))"; then \
	  echo "torch-xla has no wheel for this platform, so the demo runs without XLA."; \
	  backends=eager; \
	fi; \
	$(BIN)/accelbench run configs/demo.yaml --targets local-cpu --backends $$backends

# The tests start hundreds of processes, and a machine may be set to write no bytecode.
bytecode: setup
	@$(BIN)/python -m compileall -q src/accelbench_provider tests/support

test: bytecode
	$(BIN)/python $(PYTEST) $(QUICK)

# Airflow 2 has no torch here: its runners borrow the main environment's.
AIRFLOW2 := ACCELBENCH_TEST_TORCH_PYTHON=$(CURDIR)/$(BIN)/python .venv-airflow2/bin/python

test-airflow2: .venv-airflow2/ready
	$(AIRFLOW2) $(PYTEST) $(QUICK) tests/airflow tests/contests/test_nightly.py tests/contests/test_pull_requests.py \
	  tests/testing tests/images/test_builder.py tests/compat tests/doctor tests/shipped tests/plugin tests/reports/test_tasks.py \
	  tests/sinks/test_front_ends.py

ARCHITECTURES := tests/system/test_architectures.py

test-torch: .venv-torch/ready
	.venv-torch/bin/python $(PYTEST) $(ARCHITECTURES) tests/runner tests/torchbench/test_measuring.py -m "not xla"

SYSTEM := -m pytest -o addopts="--strict-markers -ra" -p no:cacheprovider $(if $(SLICE),$(QUICK))

# With SLICE=1, without the slow ones. Each Airflow's tests share one instance, and so one process.
test-system: bytecode .venv-airflow2/ready
	PYTHON=$(PYTHON) tests/system/install_components.sh
	$(MAKE) --jobs=3 --keep-going --output-sync system-containers system-airflow3 system-airflow2 system-parts
	$(if $(SLICE),,$(BIN)/python $(PYTEST) -m slow)

CONTAINERS := tests/system/test_containers.py

system-containers:
	$(BIN)/python $(SYSTEM) $(CONTAINERS)

system-parts:
	$(BIN)/python $(SYSTEM) tests/system $(addprefix --ignore=,tests/system/scheduler $(CONTAINERS) $(ARCHITECTURES))

system-airflow3:
	$(BIN)/python $(SYSTEM) tests/system/scheduler

system-airflow2:
	$(AIRFLOW2) $(SYSTEM) tests/system/scheduler

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	git ls-files '*.sh' .ci/run | xargs $(BIN)/shellcheck

bench: setup
	$(BIN)/python -m benchmarks

chaos: setup
	$(BIN)/python -m tests.chaos

COMPILE := $(UV) pip compile --quiet --universal --python-version 3.10 --no-annotate --no-header --no-emit-package accelbench

constraints: | $(UV)
	printf 'apache-airflow==3.3.*\napache-airflow-providers-google>=22.6\n' | \
	  $(COMPILE) pyproject.toml - --extra all --group dev -o constraints/airflow3.txt
	printf 'apache-airflow==2.11.*; python_version < "3.13"\ncryptography<51\n' | \
	  $(COMPILE) pyproject.toml - --group airflow-test -o constraints/airflow2.txt
	printf 'torch\ntorchvision\ntransformers\ntimm\nsetuptools\n' | \
	  $(COMPILE) - --group runner-test -o constraints/torch.txt
