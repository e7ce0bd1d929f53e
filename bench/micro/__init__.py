"""The Google Benchmark programs, and the command that runs them under each allocator."""
