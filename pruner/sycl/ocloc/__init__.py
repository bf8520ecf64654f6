"""Optimizations for ocloc, Intel's offline GPU compiler."""
