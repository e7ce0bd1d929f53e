"""The version matrix, and the manylinux wheel that it tests. See CONTRIBUTING.md."""
