"""Comparative benchmarks on real compilers: `make bench` and `make demo`."""
