"""Finds the files to inspect, and the device code in each of them."""
