"""Classifies and parses a compiler command. Every compile imports it, so it stays small."""
