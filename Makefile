PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/depth-jax train --config demo --workdir runs/demo

test: .venv/installed-tests
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: .venv/installed-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# The tests use only timm's architectures, so they do without the torchvision that it asks for.
.venv/installed-tests: .venv/installed constraints.txt
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[heic,onnx,parity,test]'
	$(BIN)/pip install --quiet --no-deps 'timm>=1.0.20'
	touch $@
