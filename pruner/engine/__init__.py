"""Runs a graph of actions through the cache and the executors. It imports nothing of SYCL."""
