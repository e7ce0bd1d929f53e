"""Ordinary programs, drawn at random, under glibc and under epochalloc."""
