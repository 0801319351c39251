PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet

# Each step and job is a process of its own, and would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cluster lint site benchmarks lock

demo: .venv/has-package
	$(BIN)/kfp-sagemaker demo

test: .venv/has-test
	$(BIN)/pytest -m "not slow" -n auto --dist loadfile

test-cluster: .venv/has-test
	$(BIN)/pytest tests/cluster -m cluster -v -rsx

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/kfp-sagemaker manifests --check

site: .venv/has-docs
	$(BIN)/mkdocs build

benchmarks: .venv/has-benchmarks .venv/has-torch
	$(BIN)/python benchmarks/run_all.py

# What Optuna's databases and the SageMaker SDK's remote jobs need. No operation uses either.
NEVER_IMPORTED := alembic mako sqlalchemy \
	bcrypt cffi cryptography invoke mock omegaconf paramiko protobuf pycparser pynacl

lock:
	$(PYTHON) -m venv --clear .venvs/lock
	.venvs/lock/bin/pip install --quiet -r containers/components/requirements.in
	.venvs/lock/bin/pip freeze $(addprefix --exclude ,$(NEVER_IMPORTED)) > containers/components/requirements.lock

.venv/has-package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/has-torch: .venv/has-package
	$(INSTALL) torch==2.13.0
	touch $@

.venv/has-%: .venv/has-package
	$(INSTALL) --editable ".[$*]"
	touch $@
