"""Compiles and links of SYCL programs."""
