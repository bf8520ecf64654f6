"""The action graph: immutable nodes, and functions that search and rewrite them."""
