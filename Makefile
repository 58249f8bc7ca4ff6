VENV ?= .venv
BIN := $(VENV)/bin
INSTALLER ?= $(BIN)/pip install
MICROMAMBA ?= micromamba
LLAMA_PREFIX ?= $(VENV)/llama.cpp
LLAMA_SERVER ?= $(LLAMA_PREFIX)/bin/llama-server

# Python 3.14 comes first, because Ray has no build for 3.15. Each name is also tried from the root directory, because a
# version manager obeys .python-version here, and fails if that version is not installed.
PRINT_EXECUTABLE := import sys; assert sys.version_info >= (3, 14); print(sys.executable)
PYTHON ?= $(shell for name in python3.14 python3.15 python3; do for directory in . /; do \
	(cd $$directory && $$name -c '$(PRINT_EXECUTABLE)' 2>/dev/null) && exit; done; done)

.PHONY: demo test test-servers lint bench install

demo: $(VENV)/installed
	$(BIN)/bothways classify examples/reviews.csv --labels negative,positive

# One single-threaded process per core. A file stays in one process, so its fixtures are created once.
test: $(VENV)/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-servers: $(LLAMA_SERVER) $(VENV)/installed-dev
	OMP_NUM_THREADS=1 BOTHWAYS_TEST_LLAMA_SERVER="$(abspath $(LLAMA_SERVER))" $(BIN)/pytest tests/servers

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev
	$(if $(DATA),,$(error Name the directory of labelled sets: make bench DATA=DIRECTORY))
	$(BIN)/python -m benchmarks scoring --data "$(DATA)" --only peers,memory
	$(BIN)/python -m benchmarks speed --data "$(DATA)" --only warm --model openai-community/gpt2

install: $(VENV)/installed

$(BIN)/pip:
	$(if $(PYTHON),,$(error bothways needs Python 3.14 or later. Install it, or give its path: make PYTHON=PATH))
	@"$(PYTHON)" -m venv $(VENV)

$(LLAMA_PREFIX)/bin/llama-server:
	$(if $(shell command -v $(MICROMAMBA)),,$(error Install micromamba, or name a build: make test-servers LLAMA_SERVER=PATH))
	$(MICROMAMBA) create --quiet --yes --prefix "$(abspath $(LLAMA_PREFIX))" --override-channels --channel conda-forge 'llama.cpp[version=">=9222",build="cpu_*"]'

# The installer's output is printed only if it fails.
$(VENV)/installed-dev: EXTRAS := [dev]
$(VENV)/installed $(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing bothways$(EXTRAS) into $(VENV). This can take a few minutes. Log: $(VENV)/install.log"
	@$(INSTALLER) --editable '.$(EXTRAS)' >$(VENV)/install.log 2>&1 || { cat $(VENV)/install.log >&2; exit 1; }
	@touch $(VENV)/installed $@
