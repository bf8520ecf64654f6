"""Reads whole files, and defines the symbolic path of the workspace."""

WORKSPACE = "/pruner-workspace"
"""The placeholder for the temporary directory of one command, in graphs and cache entries."""


def read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
