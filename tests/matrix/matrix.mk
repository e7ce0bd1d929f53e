# The version matrix and the manylinux wheel. The top Makefile includes this.

.PHONY: test-matrix wheel

test-matrix: $(stamps)/matrix
	.ci/install-system-packages bench test matrix
	set -f; JOBS=$(JOBS) $(python) -m tests.matrix $(CELLS)

wheel: $(stamps)/matrix
	JOBS=$(JOBS) $(python) -m tests.matrix.wheel $(ARGS)
