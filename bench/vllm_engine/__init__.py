"""A real `vllm serve` on the CPU: each process's memory over time, and latency."""
