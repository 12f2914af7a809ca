# Every target sets up .venv/ from the pinned list first.
# UV_TORCH_BACKEND=cpu saves about 3 GB on a Linux machine with no GPU.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
STUBS ?= src

.PHONY: demo test test-slow lint stubs docs site pins

demo: $(READY)
	$(BIN)/feddet run demo --out runs/demo

test: $(READY)
	$(BIN)/pytest

test-slow: $(READY)
	$(BIN)/pytest -m slow -n 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/buf lint proto

stubs: $(READY)
	$(BIN)/python -m grpc_tools.protoc -Iproto \
		--plugin=$(BIN)/protoc-gen-mypy --plugin=$(BIN)/protoc-gen-mypy_grpc \
		--python_out=$(STUBS) --grpc_python_out=$(STUBS) \
		--mypy_out=quiet:$(STUBS) --mypy_grpc_out=quiet:$(STUBS) proto/feddet/v1/*.proto

docs: $(READY)
	$(BIN)/python -m feddet.config.reference docs

site: $(READY)
	$(BIN)/python -m mkdocs build --strict

pins:
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --all-extras --group dev -o requirements.txt

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -c requirements.txt uv
	$(BIN)/uv pip install -q --python .venv --compile-bytecode -r requirements.txt -e .
	touch $@
