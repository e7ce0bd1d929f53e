# CPython's and numpy's own tests, preloaded and under glibc. The top Makefile includes this; see
# docs/reliability.md.

.PHONY: test-suites test-suites-quick

# The distribution's interpreter, because a package holds its whole regression suite.
SUITES_PYTHON ?= /usr/bin/python3
suites_venv := $(VENV)/suites

test-suites: $(suites_venv)/package.stamp
	$(suites_venv)/bin/python -m tests.suites $(ARGS)

test-suites-quick: $(suites_venv)/package.stamp
	$(suites_venv)/bin/python -m tests.suites --quick

suites_install = $(python) -m pip --python $(suites_venv)/bin/python install --quiet

$(suites_venv)/package.stamp: $(package_sources) $(stamps)/venv
	.ci/install-system-packages suites
	$(SUITES_PYTHON) -m venv --without-pip $(suites_venv)
	rm -f $(suites_venv)/*.whl
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(python) -m pip wheel --quiet --no-deps \
	  --no-build-isolation -C 'build-dir=$(abspath $(VENV))/build' -w $(suites_venv) .
	$(suites_install) --no-deps --force-reinstall $(suites_venv)/*.whl
	$(suites_install) "$$(echo $(suites_venv)/*.whl)[test-suites]"
	@touch $@
