"""Finds and reports kernels that have no image for a target."""
