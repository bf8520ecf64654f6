"""Parsers and writers of file formats, one module per format, independent of links and checks."""
