"""Keeps host-only code out of SYCL device links, and audits device payloads."""

__version__ = "0.4.0"
