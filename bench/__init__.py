"""The demo and the benchmarks. Run them from the repository's root; see docs/benchmarks.md."""


class BenchError(Exception):
    """A failure whose message tells the user all there is to know."""
