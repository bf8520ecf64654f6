"""Runs the device and host passes of a SYCL source in parallel, and skips or shortens them."""
