"""Expands response files, which clang and the linkers read in place of an `@FILE` argument.

Arguments are separated by white space. Quotes of either kind group, and a backslash escapes the
next character. Every compile passes through here, so this module imports almost nothing.
"""

import codecs
import os

MAX_DEPTH = 32
MAX_BYTES = 64 << 20
MAX_COMMAND_LENGTH = 100_000
"""The total length of arguments above which pruner passes them in a response file."""

_ARGUMENT = r"""(?:[^\s"'\\]++|\\.?|"(?:[^"\\]++|\\.?)*+"?|'(?:[^'\\]++|\\.?)*+'?)++"""
_QUOTING = r"""\\(.)|"((?:[^"\\]++|\\.?)*+)"?|'((?:[^'\\]++|\\.?)*+)'?"""


class ResponseFileError(Exception):
    """A response file is unreadable, or exceeds MAX_DEPTH or MAX_BYTES."""


def expand_response_files(args: list[str] | tuple[str, ...]) -> list[str]:
    """Return `args` with each `@FILE` expanded. As in clang, it stays if FILE does not exist."""
    expanded: list[str] = []
    remaining_bytes = MAX_BYTES
    pending = [(arg, 0) for arg in reversed(args)]
    while pending:
        arg, depth = pending.pop()
        if not arg.startswith("@") or not os.path.isfile(arg[1:]):
            expanded.append(arg)
            continue
        if depth == MAX_DEPTH:
            raise ResponseFileError(f"{arg[1:]}: nested more than {MAX_DEPTH} deep")
        # The minimum charge limits small files that include each other many times.
        remaining_bytes -= max(os.path.getsize(arg[1:]), 4096)
        if remaining_bytes < 0:
            raise ResponseFileError(f"{arg[1:]}: total size exceeds {MAX_BYTES >> 20} MiB")
        nested_args = split_arguments(_read_text(arg[1:]))
        pending += [(nested_arg, depth + 1) for nested_arg in reversed(nested_args)]
    return expanded


def read_config_file(path: str) -> list[str]:
    """Return the arguments in a config file, which has comments and `@FILE` relative to `path`."""
    lines = (
        line for line in _read_text(path).splitlines(True) if not line.lstrip().startswith("#")
    )
    args, directory = split_arguments("".join(lines).replace("\\\n", "")), os.path.dirname(path)
    return [f"@{os.path.join(directory, arg[1:])}" if arg[:1] == "@" else arg for arg in args]


def _read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            text = os.fsdecode(file.read().removeprefix(codecs.BOM_UTF8)).replace("\r\n", "\n")
    except OSError as error:
        raise ResponseFileError(f"{path}: {error.strerror}") from None
    if "\0" in text:
        raise ResponseFileError(f"{path}: not UTF-8 text")
    return text


def split_arguments(text: str) -> list[str]:
    """Split `text` into arguments, and remove their quotes and escapes."""
    if text.isascii() and not any(character in text for character in "\"'\\"):
        return text.split()
    import re

    quoting, escape = re.compile(_QUOTING, re.S), re.compile(r"\\(.)", re.S)

    def remove_quoting(match: re.Match[str]) -> str:
        return match[1] or escape.sub(r"\1", match[2] or match[3] or "")

    return [quoting.sub(remove_quoting, arg) for arg in re.findall(_ARGUMENT, text, re.S | re.A)]


def join_arguments(args: list[str]) -> str:
    """Return the text of a response file that expands to `args`."""
    escaped = (arg.replace("\\", "\\\\").replace('"', '\\"') for arg in args)
    return "".join(f'"{arg}"\n' for arg in escaped)
