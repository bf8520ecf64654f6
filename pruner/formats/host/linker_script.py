"""Reads the inputs that a linker script names: INPUT, GROUP, STARTUP, INCLUDE and SEARCH_DIR."""

import os
import re
from typing import NamedTuple

from pruner.formats.region import FormatError, map_file

_LIST_COMMAND = r"\b(INPUT|GROUP|STARTUP|SEARCH_DIR)\s*\(((?:\"[^\"]*\"|[^()\"]|\([^()]*\))*+)\)"
_INCLUDE_COMMAND = r"\b(INCLUDE)\s+(\"[^\"]*\"|[^\s;]+)"
_BINARY_MAGICS = (b"\x7fELF", b"!<", b"BC\xc0\xde", b"__CLANG_", b"CCOB")


class LinkerScript(NamedTuple):
    inputs: list[str]
    """Paths, and libraries as `-lNAME`."""
    search_directories: list[str]


def read_linker_script(path: str) -> LinkerScript | None:
    """Parse the script at `path`; return None if the file is binary or unreadable."""
    try:
        data = map_file(path)
    except FormatError:
        return None
    if any(map(data.startswith, _BINARY_MAGICS)) or data.get_prefix(4096).find(b"\0") >= 0:
        return None
    text = re.sub(r'("[^"]*")|/\*.*?(?:\*/|\Z)', r" \1 ", os.fsdecode(bytes(data)), flags=re.S)
    script = LinkerScript([], [])
    for match in re.finditer(f"{_LIST_COMMAND}|{_INCLUDE_COMMAND}", text):
        tokens = re.findall(r'"[^"]*"|[^\s,()"]+', match[2] or match[4] or "")
        names = [token.strip('"') for token in tokens if token != "AS_NEEDED"]
        (script.search_directories if match[1] == "SEARCH_DIR" else script.inputs).extend(names)
    return script
