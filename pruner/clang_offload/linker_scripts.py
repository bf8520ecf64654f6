"""Recognizes the linker scripts whose effect depends on no file name and on no other file.

A script names files with a few commands, and matches them with the input section descriptions in
the body of an output section. Anything that is not clearly neither is rejected.
"""

import re

# As in lld, a comment starts only at the start of a token.
_COMMENT = r"(?<!\S)(?:/\*.*?\*/|#[^\n]*)"
_FILE_COMMANDS = (
    r"INPUT|GROUP|INCLUDE|STARTUP|SEARCH_DIR|OUTPUT(?!_ARCH|_FORMAT)|AS_NEEDED|EXCLUDE_FILE|TARGET"
)
# Quotes and other comments could hide a brace. `!<` starts a thin archive.
_UNSUPPORTED_SYNTAX = r'[^\t\n\r -~]|["#]|/\*|!<'
_PARENTHESIZED = r"\((?:[^(){};]|\((?:[^(){};]|\([^(){};]*+\))*+\))*+\)"
_ALL_FILES = rf"\*\s*+{_PARENTHESIZED}"
_BODY_STATEMENT = (
    rf"{_ALL_FILES}|KEEP\s*+\(\s*+{_ALL_FILES}\s*+\)|[\w.$]++\s++[-+]?=[^;{{}}]*+;|;"
    rf"|(?:PROVIDE|PROVIDE_HIDDEN|HIDDEN|BYTE|SHORT|LONG|QUAD)\s*+{_PARENTHESIZED}"
)
_SECTION_BODY = rf"\{{(?:\s*+(?:{_BODY_STATEMENT}))*+\s*+\}}"
# The outer braces are those of SECTIONS, PHDRS or MEMORY.
_SCRIPT = rf"(?:[^{{}}]|\{{(?:[^{{}}]|{_SECTION_BODY})*+\}})*+"


def is_self_contained(script: bytes) -> bool:
    """Return True if `script` names no file, and `*` is its only file pattern."""
    text = script.decode("latin-1")
    # An unterminated comment would make the search for comments quadratic.
    if text.rfind("/*") > text.rfind("*/"):
        return False
    text = re.sub(_COMMENT, " ", text, flags=re.S)
    if re.search(f"{_FILE_COMMANDS}|{_UNSUPPORTED_SYNTAX}", text):
        return False
    return bool(re.fullmatch(_SCRIPT, text))
