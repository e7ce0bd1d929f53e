"""A producer and a worker over ZeroMQ, under glibc and then under epochalloc."""
