# CPython's and numpy's own tests, preloaded and under glibc. The top Makefile includes this; see
# CONTRIBUTING.md.

.PHONY: test-suites test-suites-quick

# The distribution's interpreter by default, because a package holds its regression suite. Any
# other gets an environment of its own.
SUITES_PYTHON ?= /usr/bin/python3
suites_venv := $(VENV)/suites$(subst /,-,$(filter-out /usr/bin/python3,$(SUITES_PYTHON)))

test-suites: $(suites_venv)/package.stamp
	.ci/install-system-packages f2py
	$(suites_venv)/bin/python -m tests.suites $(ARGS)

test-suites-quick: $(suites_venv)/package.stamp
	$(suites_venv)/bin/python -m tests.suites --quick

$(suites_venv)/requirements.stamp: pyproject.toml $(stamps)/venv
	.ci/install-system-packages suites
	$(SUITES_PYTHON) -m venv --without-pip $(suites_venv)
	$(call install_in,$(suites_venv)) -r pyproject.toml --extra test-suites
	@touch $@

$(suites_venv)/package.stamp: $(stamps)/wheel $(suites_venv)/requirements.stamp
	$(call install_wheel_in,$(suites_venv))
	@touch $@
