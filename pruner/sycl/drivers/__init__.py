"""Queries an offload driver for its jobs, and converts them to a graph."""
