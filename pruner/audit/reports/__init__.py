"""Derives totals, savings, comparisons and extracted files from an inventory."""
