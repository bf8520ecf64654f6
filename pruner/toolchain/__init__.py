"""Queries compiler drivers, identifies their tools, and parses linker commands."""
