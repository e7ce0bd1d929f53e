"""Each of these needs an environment of its own, and stacks.mk names it there."""

collect_ignore_glob = ["test_*.py"]
