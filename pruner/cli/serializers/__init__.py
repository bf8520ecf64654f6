"""Converts results to the released machine-readable formats, with one module for each report.

Every key is a string literal, so that renaming a class or a field cannot change a format.
`tests/integration/test_golden.py` compares each format with its expected file.
"""

type JsonObject = dict[str, object]
