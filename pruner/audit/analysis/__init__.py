"""Analyses of one payload or image, such as its kernels and defects."""
