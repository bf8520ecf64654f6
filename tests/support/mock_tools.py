"""Executables that pruner identifies as device tools."""

import shutil
from pathlib import Path


def create_mock_tool(path="bin/llvm-spirv", signature=b"LLVM ERROR"):
    """Copy `true` to `path` with `signature` appended, and return its absolute path."""
    Path(path).parent.mkdir(exist_ok=True)
    with open(shutil.copy("/bin/true", path), "ab") as file:
        file.write(signature)
    return str(Path(path).resolve())
