"""Compares epochalloc with its peers on worker workloads."""
