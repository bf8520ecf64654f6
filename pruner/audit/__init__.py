"""Finds the device code in files, and analyzes, compares and checks it."""
