# Each target sets up what it needs, in .venv/ and build/, and repeats only what has changed.
# System packages are listed in system-packages.txt, and Python ones in pyproject.toml's extras.

PYTHON ?= python3
VENV ?= .venv
JOBS ?= $(shell nproc)
VLLM ?= 0.35.0

python := $(VENV)/bin/python
stamps := $(VENV)/stamps
native := build/native
vllm_venv := $(VENV)/vllm-$(VLLM)
files = $(shell find $(wildcard $(1)) -name __pycache__ -prune -o $(2) -print)
# Folders are listed too, so that removing a file counts as a change.
package_sources := CMakeLists.txt pyproject.toml $(call files,alloc cmake python_hook torch_hook)
native_sources := $(call files,alloc bench python_hook tests torch_hook,-regex '.*\.\(c\|cpp\|h\|hpp\)')

.PHONY: help demo bench test lint lint-python lint-native test-native test-python format native clean
.PHONY: test-integrations bench-vllm
.NOTPARALLEL:

help:
	@echo 'make demo    run a ZeroMQ worker under glibc, then under epochalloc'
	@echo 'make test    run the linters, GoogleTest and pytest'
	@echo 'make lint    run the linters alone; `make format` mends what it can'
	@echo 'make bench   compare with glibc, jemalloc, mimalloc and tcmalloc'
	@echo 'make test-integrations   test against vLLM and Ray (9 GB); VLLM=0.20.1 for that release'
	@echo 'make test-suites         run the tests of CPython and numpy, preloaded and under glibc'
	@echo 'make bench-vllm          measure a vLLM worker under glibc and under epochalloc'
	@echo 'make clean   remove build/ and $(VENV)/'
	@echo 'ARGS="..." goes to the demo, the comparison or pytest.'

demo: $(stamps)/demo $(stamps)/package
	$(python) -m bench.demo $(ARGS)

bench: $(stamps)/bench $(stamps)/package
	$(python) -m bench.compare $(ARGS)

# pytest keeps one core busy, so the native checks run beside it, and print when it has finished.
test: lint-python $(stamps)/package
	@mkdir -p build
	@$(MAKE) --no-print-directory lint-native test-native test-sanitizers >build/native.log 2>&1 & \
	  $(MAKE) --no-print-directory test-python; python_status=$$?; \
	  wait $$!; native_status=$$?; cat build/native.log; \
	  test $$python_status -eq 0 && test $$native_status -eq 0

lint: lint-python lint-native

lint-python: $(stamps)/dev
	$(python) -m ruff check
	$(python) -m ruff format --check
	$(python) -m mypy

lint-native: native
	@echo clang-format; clang-format --dry-run -Werror $(native_sources)
	run-clang-tidy -quiet -j $(JOBS) -p $(native)

test-native: native
	ctest --test-dir $(native) --output-on-failure --no-tests=error -j $(JOBS)

test-python: $(stamps)/dev $(stamps)/package
	$(python) -m pytest $(ARGS)

# uv compiles no bytecode, and without it every process takes far longer to import vLLM.
test-integrations bench-vllm: export PYTHONDONTWRITEBYTECODE :=

test-integrations: $(vllm_venv)/package.stamp
	$(vllm_venv)/bin/python -m pytest tests/python_hook/integrations/heavy $(ARGS)

bench-vllm: $(vllm_venv)/package.stamp
	$(vllm_venv)/bin/python -m bench.vllm_queue $(ARGS)

format: $(stamps)/dev
	$(python) -m ruff check --fix-only
	$(python) -m ruff format
	@echo clang-format; clang-format -i $(native_sources)

native: $(stamps)/dev
	cmake -S . -B $(native) -G Ninja -DPython_EXECUTABLE="$(abspath $(python))" \
	  -DEPOCHALLOC_WERROR=ON -DEPOCHALLOC_BUILD_TESTS=ON -DEPOCHALLOC_BUILD_BENCHMARKS=ON \
	  -DEPOCHALLOC_BUILD_EXTENSION=ON --log-level=WARNING
	cmake --build $(native) -j $(JOBS)

clean:
	rm -rf build $(VENV)

$(stamps)/venv:
	.ci/install-system-packages demo
	$(PYTHON) -m venv $(VENV)
	$(python) -m pip install --quiet --upgrade pip scikit-build-core
	@mkdir -p $(@D) && touch $@

# Without build isolation, CMake's folder stays valid from one installation to the next.
pip_install = CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
  $(python) -m pip install --no-build-isolation -C 'build-dir=$(abspath $(VENV))/build'

system_demo := demo
system_bench := demo bench
system_dev := demo bench test
$(stamps)/demo $(stamps)/bench $(stamps)/dev: pyproject.toml system-packages.txt $(stamps)/venv
	.ci/install-system-packages $(system_$(@F))
	$(pip_install) '.[$(@F)]'
	@touch $@ $(stamps)/package

$(stamps)/package: $(package_sources) $(stamps)/venv
	$(pip_install) --quiet --no-deps --force-reinstall .
	@touch $@

# vLLM pins torch and much else, so each release has its own environment. uv fills it far faster
# than pip; UV_NATIVE_TLS has it trust the system's certificates.
uv_install = UV_NATIVE_TLS=1 $(python) -m uv pip install --quiet --python $(vllm_venv)/bin/python

$(vllm_venv)/requirements.stamp: pyproject.toml $(stamps)/venv
	$(python) -m pip install --quiet uv
	$(PYTHON) -m venv --without-pip $(vllm_venv)
	$(uv_install) -r pyproject.toml --extra test-integrations 'vllm==$(VLLM)'
	@touch $@

$(vllm_venv)/package.stamp: $(package_sources) $(vllm_venv)/requirements.stamp
	rm -f $(vllm_venv)/*.whl
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(python) -m pip wheel --quiet --no-deps \
	  --no-build-isolation -C 'build-dir=$(abspath $(VENV))/build' -w $(vllm_venv) .
	$(uv_install) --no-deps --reinstall $(vllm_venv)/*.whl
	@touch $@

include tests/alloc/checks.mk
include tests/fuzz/fuzz.mk
include tests/suites/suites.mk
