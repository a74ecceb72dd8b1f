# Every target first sets up what it needs. docs/install.md describes the targets and variables.

BASE_PYTHON := python3
BUILD := build
JOBS := 2
VENV := .venv
PYTHON := $(VENV)/bin/python
# .venv has Triton 3.6. These go in .deps, and PYTHONPATH selects one.
OTHER_TRITONS := 3.7.1 3.8.0 3.9.0
# `make test` runs these tutorials on the last two.
SOME_TUTORIALS := 04_ or 11_ or 33_ or (gfx950 and attention)
# .venv has the oldest supported transformers. This goes in .deps too, and needs Python 3.11.
LATER_TRANSFORMERS := 5.27.1

# scripts/toolchain.py has the same path. It exists only where the system lacks a tool.
FETCHED := .deps/toolchain

MAKEFLAGS += --no-print-directory
# Packages are installed without bytecode, and each module is compiled once, when it is first used.
unexport PYTHONDONTWRITEBYTECODE
# Triton and Inductor need a compiler at run time. The system's comes first.
export PATH := $(PATH):$(CURDIR)/$(FETCHED)/aliases
export PYTHONPATH := $(CURDIR)/python$(if $(PYTHONPATH),:$(PYTHONPATH))

CXX_SOURCES = $(shell find include lib tools -name '*.h' -o -name '*.cpp')
CLANG_FORMAT = "$$($(BASE_PYTHON) scripts/toolchain.py clang-format-22)"
LIT = $(PYTHON) -c 'from lit.main import main; main()' --succinct --verbose --workers $(JOBS)
PYTEST = $(PYTHON) -m pytest --quiet --numprocesses $(JOBS)
LATER_PACKAGES = $(OTHER_TRITONS:%=.deps/triton-%) .deps/transformers-$(LATER_TRANSFORMERS)
# pip downloads while the C++ compiles.
IN_PARALLEL = $(MAKE) --jobs 3

.PHONY: help run test test-all test-gpu test-install lint docs format build wheel clean
.PHONY: report fuzz test-amd test-blackwell setup system tools package empty-cache
.PHONY: later-transformers

help:
	@echo 'make run       set everything up and run `tlx demo`'
	@echo 'make test      lint, the docs, lit and pytest; a few on later Tritons and transformers'
	@echo 'make test-all  lit and pytest on every supported Triton'
	@echo 'make test-gpu  the tests that need a GPU'
	@echo 'make test-install  each way to install, without root, MLIR or a compiler'
	@echo 'make report    the tests and benchmarks of any supported GPU, as a report to send us'
	@echo 'make test-blackwell  the tests and benchmarks for a B200'
	@echo 'make test-amd  the tests and benchmarks for an MI300 or MI350'
	@echo 'make fuzz      thousands of generated kernels, simulator against GPU'
	@echo 'make lint      ruff, mypy, import-linter and clang-format'
	@echo 'make docs      build the manual as a site, in $(BUILD)/site'
	@echo 'make format    reformat the Python and C++ sources'
	@echo 'make setup     the toolchain, $(VENV) and the build'
	@echo 'make build     build tlx-opt'
	@echo 'make wheel     build a manylinux wheel in dist/'
	@echo 'make clean     remove what was built; keep what was downloaded'

run: setup
	$(PYTHON) -c 'from tlx.cli import main; raise SystemExit(main())' demo

# Tests

# The workers are the parallelism. PyTorch's and NumPy's own threads would only spin beside them.
test test-all test-gpu: export OMP_NUM_THREADS := 1
test test-all test-gpu: export OPENBLAS_NUM_THREADS := 1
test test-all test-gpu test-amd report: export TRITON_CACHE_DIR := $(abspath $(BUILD))/triton-cache

# $(call with-triton,VERSION) makes the rest of a shell command use that Triton.
with-triton = set -e; export PYTHONPATH="$(CURDIR)/.deps/triton-$(1):$$PYTHONPATH"; \
	$(PYTHON) -c 'import triton; print("Triton", triton.__version__)' | grep -x "Triton $(1)"

test: OTHER_TRITONS := $(wordlist 2,3,$(OTHER_TRITONS))
test: empty-cache
	@$(IN_PARALLEL) package lint docs $(LATER_PACKAGES)
	$(LIT) test/lit
	$(PYTEST) --sample -m 'not sweep'
	@$(MAKE) --jobs $(JOBS) --output-sync later-transformers $(OTHER_TRITONS:%=tutorials-on-%)

# So few tests do not repay the start of xdist's workers. The Tritons run side by side instead.
tutorials-on-%:
	@$(call with-triton,$*); $(PYTHON) -m pytest --quiet -k '$(SOME_TUTORIALS)' \
	  test/tutorials/test_tutorials.py::test_tutorial \
	  test/compiler/amd/test_machine_code.py::test_shipped_kernel

later-transformers:
	PYTHONPATH="$(CURDIR)/.deps/transformers-$(LATER_TRANSFORMERS):$$PYTHONPATH" HF_HUB_OFFLINE=1 \
	  $(PYTHON) -m pytest --quiet test/pytorch/test_hugging_face*.py

test-all: empty-cache
	@$(IN_PARALLEL) package $(LATER_PACKAGES)
	$(LIT) test/lit
	$(PYTEST)
	@$(MAKE) --jobs 1 later-transformers $(OTHER_TRITONS:%=all-on-%)

all-on-%:
	@$(call with-triton,$*); $(LIT) test/lit; $(PYTEST)

test-gpu: empty-cache setup
	@$(PYTHON) -c 'import torch; exit(0 if torch.cuda.is_available() else "PyTorch sees no GPU")'
	$(PYTEST) -m gpu

test-install:
	scripts/test-install.sh $(BASE_PYTHON) $(BUILD)/install $(WAYS)

report: empty-cache setup
	$(PYTHON) scripts/hardware_report.py --jobs $(JOBS) --out $(BUILD)/report.md

test-amd: empty-cache setup
	@$(PYTHON) -c 'import torch; exit(0 if torch.version.hip and torch.cuda.is_available() else "PyTorch sees no AMD GPU")'
	$(PYTHON) -m pytest -m gpu
	$(PYTHON) -m tlx bench gemm attention-forward --kernels tutorials/2[0-9]_*.py

fuzz: setup
	PYTHONPATH="$(CURDIR)/test:$$PYTHONPATH" $(PYTHON) -m fuzz --out $(BUILD)/fuzz $(FUZZ)

empty-cache:
	@rm -rf "$(BUILD)/triton-cache"

test-blackwell: setup
	@$(PYTHON) -c 'import torch; exit(0 if torch.cuda.is_available() and torch.cuda.get_device_capability() in ((10, 0), (10, 3), (11, 0)) else "PyTorch sees no sm100, sm103 or sm110 GPU")'
	$(PYTEST) -m gpu
	$(PYTHON) -m tlx bench gemm attention-forward

lint: system tools
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command as main; main()' --no-cache
	@echo clang-format --dry-run --Werror include lib tools
	@$(CLANG_FORMAT) --dry-run --Werror $(CXX_SOURCES)

docs: tools
	NO_MKDOCS_2_WARNING=1 $(PYTHON) -m mkdocs build --strict --site-dir "$(abspath $(BUILD))/site"

format: system tools
	$(PYTHON) -m ruff check --select I --fix
	$(PYTHON) -m ruff format
	@$(CLANG_FORMAT) -i $(CXX_SOURCES)

# Set-up and build

setup:
	@$(IN_PARALLEL) package

system:
	@scripts/setup-system.sh $(BASE_PYTHON)

ifdef TLX_OPT
override TLX_OPT := $(abspath $(TLX_OPT))
export TLX_OPT
build:
	@echo "Using TLX_OPT=$(TLX_OPT)"
else
build: system
	$(BASE_PYTHON) scripts/build_tlx_opt.py $(BUILD)
endif
WITH_BUILT_OPT = TLX_OPT="$(or $(TLX_OPT),$(abspath $(BUILD))/bin/tlx-opt)"

# Nothing is installed in a PYTHON that the command line names.
package: tools build
ifeq ($(origin PYTHON),file)
tools: $(VENV)/tools.stamp
package: $(VENV)/package.stamp
endif

$(VENV)/tools.stamp: scripts/setup-venv.sh scripts/requirements.txt
	scripts/setup-venv.sh $(BASE_PYTHON) $(VENV)
	@touch $@

$(VENV)/package.stamp: pyproject.toml setup.py | tools build
	$(WITH_BUILT_OPT) $(PYTHON) -m pip install --quiet --no-build-isolation --editable .
	@touch $@

.deps/triton-%: | tools
	@rm -rf $@.partial
	$(PYTHON) -m pip install --quiet --no-deps --no-compile --target $@.partial triton==$*
	@mv $@.partial $@

.deps/transformers-%: | tools
	@rm -rf $@.partial && mkdir -p $@.partial
	$(PYTHON) -m pip install --quiet --no-compile --no-warn-conflicts --target $@.partial \
	  "transformers==$*; python_version >= '3.11'"
	@mv $@.partial $@

# Always with the fetched toolchain, whose C library is older than the system's.
wheel:
	@scripts/setup-system.sh $(BASE_PYTHON) --fetch
	MLIR_DIR="$(CURDIR)/$(FETCHED)/lib/cmake/mlir" \
	  $(BASE_PYTHON) scripts/build_tlx_opt.py $(BUILD)/manylinux --keep
	scripts/build-wheel.sh $(BASE_PYTHON) $(BUILD)/manylinux

clean:
	rm -rf "$(BUILD)" dist python/tlx/bin
