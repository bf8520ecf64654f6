"""Reads the device code of a link's objects and archives."""
