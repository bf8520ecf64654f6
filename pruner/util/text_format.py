"""Format counts, lists, paths and symbols for messages."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache

# LLVM's demangler recurses on nested types, so a long enough name overflows the stack.
_MAX_SYMBOL_LENGTH = 4096


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str], format_name: Callable[[str], str], max_count: int = 3) -> str:
    """Join the first `max_count` of `names` after `format_name`, and count the rest."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(format_name, names[:max_count])) + suffix


def escape_control_characters(text: str) -> str:
    """Return `text` with each non-printable character replaced by its escape sequence."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def normalize_unicode(path: str) -> str:
    """Return `path` decoded as UTF-8 and in NFC, regardless of the locale."""
    text = path.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return unicodedata.normalize("NFC", text)


@lru_cache(maxsize=1 << 16)
def demangle_symbol(symbol: str) -> str:
    """Return the demangled `symbol`. A SYCL kernel's is a typeinfo name, so return the type."""
    from pycxxfilt import demangle

    if not (symbol.startswith("_Z") and symbol.isascii() and symbol.isprintable()):
        return symbol
    try:
        name = demangle(symbol) if len(symbol) <= _MAX_SYMBOL_LENGTH else None
    except ValueError:
        return symbol
    return (name or symbol).removeprefix("typeinfo name for ")
