"""Lean links (`lean = true`), which drop dead kernels and normalize the names in images.

A default link imports nothing from this package.
"""
