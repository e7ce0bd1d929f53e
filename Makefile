# Each target sets up what it needs, in .venv/ and build/, and repeats only what has changed.
# System packages are listed in system-packages.txt, and Python ones in pyproject.toml's extras.

PYTHON ?= python3
VENV ?= .venv
JOBS ?= $(shell nproc)
VLLM ?= 0.35.0

python := $(VENV)/bin/python
stamps := $(VENV)/stamps
wheel_folder := $(VENV)/wheel
native := build/native
lint := build/lint
vllm_venv := $(VENV)/vllm-$(VLLM)
files = $(shell find $(wildcard $(1)) -name __pycache__ -prune -o $(2) -print)
# Folders are listed too, so that removing a file counts as a change.
package_sources := CMakeLists.txt pyproject.toml $(call files,alloc python_hook torch_hook)
native_sources := $(call files,alloc bench python_hook tests torch_hook,-regex '.*\.\(c\|cpp\|h\|hpp\)')

# uv compiles no bytecode, and without it every process takes far longer to import torch.
unexport PYTHONDONTWRITEBYTECODE
# The tests build the libraries several times. ccache sees that they are the same only if the
# compiler's name, the generator and the depth of the build folder are the same too.
ifeq ($(origin CXX),default)
export CXX := c++
endif
ifneq ($(shell command -v ninja),)
export CMAKE_GENERATOR ?= Ninja
endif
export CMAKE_CXX_COMPILER_LAUNCHER := $(shell command -v ccache)
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
# Like ccache's, this cache is the user's, so that a new checkout can use it.
export MYPY_CACHE_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/epochalloc/mypy

.PHONY: help demo bench test test-all lint lint-python lint-native test-native test-python format
.PHONY: test-integrations bench-vllm-queue soak native clean

help:
	@echo 'make demo    run a ZeroMQ worker under glibc, then under epochalloc'
	@echo 'make test    run the linters and the tests'
	@echo 'make quick   run the fastest of those, in under two minutes once all is built'
	@echo 'make lint    run the linters alone; `make format` mends what it can'
	@echo 'make lint-native FILES="..."   lint only these C and C++ files'
	@echo 'make bench   compare with glibc, jemalloc, mimalloc and tcmalloc'
	@echo 'make soak    run a busy worker for 30 minutes, and look for upward trends'
	@echo 'make fuzz    run each fuzzer for FUZZ_SECONDS'
	@echo 'make test-integrations   test against vLLM and Ray (9 GB); VLLM=0.20.1 for that release'
	@echo 'make test-all            test and test-integrations together, as CI does'
	@echo 'make test-suites         run the tests of CPython and numpy, preloaded and under glibc'
	@echo 'make test-matrix         test each CPython, torch and compiler; CELLS="torch-*" picks'
	@echo 'make test-stacks         test whole vLLM and SGLang servers on the CPU, and gVisor'
	@echo 'make bench-vllm          measure a vLLM server under glibc, tcmalloc and epochalloc'
	@echo 'make bench-vllm-queue    measure its queue and worker loop alone, with no model'
	@echo 'make wheel   build a manylinux wheel into dist/'
	@echo 'make clean   remove build/ and $(VENV)/'
	@echo 'ARGS="..." goes to the demo, the comparison, the soak or pytest.'

demo: $(stamps)/demo $(stamps)/package
	$(python) -m bench.demo $(ARGS)

bench: $(stamps)/bench $(stamps)/package
	$(python) -m bench.compare $(ARGS)

soak: $(stamps)/demo $(stamps)/package
	$(python) -m bench.soak $(ARGS)

bench-vllm-queue: $(vllm_venv)/package.stamp
	$(vllm_venv)/bin/python -m bench.vllm_queue $(ARGS)

clean:
	rm -rf build $(VENV)

# Checks

# Downloads and tests often wait, so there is one job more than there are cores.
side_by_side = $(MAKE) --no-print-directory --keep-going --output-sync=target \
  -j $$(($(JOBS) + 1))

# make starts whatever is ready first. With all set up beforehand, the checks start in this order:
# the long ones first, and then clang-tidy's many short jobs, which fill the gaps.
setup = $(stamps)/dev $(stamps)/package $(stamps)/fuzz $(suites_venv)/package.stamp \
  $(native)/compile_commands.json $(lint)/compile_commands.json
checks = test-python-hook test-python-rest test-native test-suites-quick test-sanitizers \
  test-fuzz-quick lint-python $(native_lints)

test-all: setup += $(vllm_venv)/package.stamp
test-all: heavy_checks = test-integrations
test test-all:
	.ci/install-system-packages demo bench test suites
	@+$(side_by_side) $(setup)
	@+$(side_by_side) $(heavy_checks) $(checks) TIDY_NODES=20000

quick_tests := tests/formats tests/test_docs.py tests/test_layout.py \
  $(addprefix tests/python_hook/,test_epoch.py test_hooks.py test_stats.py messages)
.PHONY: quick
quick: $(stamps)/dev $(stamps)/package
	@+$(side_by_side) test-python test-native lint-python lint-layout ARGS='$(quick_tests)' \
	  CTEST_ARGS="-E 'endurance|heap'"

test-python: $(stamps)/dev $(stamps)/package
	$(python) -m pytest $(ARGS)

# In two jobs, so that the longest check does not outlast all the others.
.PHONY: test-python-hook test-python-rest
test-python-hook: $(stamps)/dev $(stamps)/package
	$(python) -m pytest tests/python_hook $(ARGS)

test-python-rest: $(stamps)/dev $(stamps)/package
	$(python) -m pytest --ignore=tests/python_hook $(ARGS)

test-integrations: $(vllm_venv)/package.stamp
	$(vllm_venv)/bin/python -m pytest tests/python_hook/integrations/heavy $(ARGS)

native: $(native)/compile_commands.json
	cmake --build $(native) -j $(JOBS)

test-native: native
	ctest --test-dir $(native) --output-on-failure --no-tests=error -j $(JOBS) $(CTEST_ARGS)

# Headers are most of each file's time, so the tests' builds compile a target as one file.
# clang-tidy needs the files apart.
unity := -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0
$(native)/compile_commands.json: options = $(unity)
$(native)/compile_commands.json $(lint)/compile_commands.json: $(stamps)/dev CMakeLists.txt \
  $(call files,alloc bench python_hook tests torch_hook,-regex '.*\(CMakeLists.txt\|\.cmake\)')
	cmake -S . -B $(@D) -G Ninja -DPython_EXECUTABLE="$(abspath $(python))" $(options) \
	  -DEPOCHALLOC_WERROR=ON -DEPOCHALLOC_BUILD_TESTS=ON -DEPOCHALLOC_BUILD_BENCHMARKS=ON \
	  -DEPOCHALLOC_BUILD_EXTENSION=ON --log-level=WARNING
	@touch $@

# Linters

FILES = $(native_sources)
# From version 21 on it skips system headers, which makes it several times faster.
CLANG_TIDY ?= $(shell command -v clang-tidy-22 || echo clang-tidy)
# How far the analyzer follows each function. `make test` saves five minutes by a tenth of this.
TIDY_NODES = 225000
tidy_depth = $(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES))
# A header is checked with each source that includes it.
tidy_jobs := $(addprefix tidy/,$(filter %.c %.cpp,$(FILES)))
native_lints := lint-layout lint-clang $(tidy_jobs)
.PHONY: $(native_lints)

lint: lint-python lint-native

lint-python: $(stamps)/dev
	$(python) -m ruff check
	$(python) -m ruff format --check
	$(python) -m mypy

lint-native:
	@+$(side_by_side) $(native_lints)

lint-layout: $(stamps)/dev
	@echo clang-format; clang-format --dry-run -Werror $(FILES)

# The system's Clang may be far older than clang-tidy. The fuzzers' build tries it on the core.
hook_sources = $(filter python_hook/%.cpp torch_hook/takeover/%.cpp,$(FILES))
lint-clang: $(stamps)/dev
	@echo clang++; for folder in $(sort $(dir $(hook_sources))); do \
	  printf '#include "%s"\n' $$folder*.cpp | clang++ -std=c++20 -fsyntax-only -Werror -xc++ - -I. \
	    $(addprefix -I,$(wildcard */include)) \
	    -isystem "$$($(python) -c 'import sysconfig; print(sysconfig.get_path("include"))')" || exit; \
	done

$(tidy_jobs): tidy/%: $(lint)/compile_commands.json
	@echo clang-tidy $*; $(CLANG_TIDY) -quiet $(tidy_depth) -p $(lint) $*

format: $(stamps)/dev
	$(python) -m ruff check --fix-only
	$(python) -m ruff format
	@echo clang-format; clang-format -i $(FILES)

# Environments

# $(call install_in,ENVIRONMENT). uv is far faster than pip, and its environments share one copy of
# each package. UV_NATIVE_TLS has it trust the system's certificates.
install_in = UV_NATIVE_TLS=1 $(python) -m uv pip install --quiet --python $(1)/bin/python
install_wheel_in = $(call install_in,$(1)) --no-deps --reinstall $(wheel_folder)/*.whl

$(stamps)/venv:
	.ci/install-system-packages demo
	$(PYTHON) -m venv $(VENV)
	$(python) -m pip install --quiet uv
	$(call install_in,$(VENV)) scikit-build-core
	@mkdir -p $(@D) && touch $@

system_demo := demo
system_bench := demo bench
system_dev := demo bench test
system_fuzz := demo test
system_matrix := demo
$(addprefix $(stamps)/,demo bench dev fuzz matrix): pyproject.toml system-packages.txt $(stamps)/venv
	.ci/install-system-packages $(system_$(@F))
	$(call install_in,$(VENV)) -r pyproject.toml --extra $(@F)
	@touch $@

# Without build isolation, CMake's folder stays valid from one build to the next.
$(stamps)/wheel: $(package_sources) $(stamps)/venv
	rm -f $(wheel_folder)/*.whl
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(python) -m uv build --quiet --wheel --python $(python) \
	  --no-build-isolation -C 'build-dir=$(abspath $(wheel_folder))/build' -o $(wheel_folder)
	@touch $@

$(stamps)/package: $(stamps)/wheel
	$(call install_wheel_in,$(VENV))
	@touch $@

# vLLM pins torch and much else, so each release has its own environment.
$(vllm_venv)/requirements.stamp: pyproject.toml $(stamps)/venv
	$(PYTHON) -m venv --without-pip $(vllm_venv)
	$(call install_in,$(vllm_venv)) -r pyproject.toml --extra test-integrations 'vllm==$(VLLM)'
	@touch $@

$(vllm_venv)/package.stamp: $(stamps)/wheel $(vllm_venv)/requirements.stamp
	$(call install_wheel_in,$(vllm_venv))
	@touch $@

include tests/alloc/checks.mk
include tests/fuzz/fuzz.mk
include tests/matrix/matrix.mk
include tests/stacks/stacks.mk
include tests/suites/suites.mk
