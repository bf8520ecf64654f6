"""Detects assembler directives that read a file, in bitcode, without parsing the module."""

import re
from functools import cache

_INCLUDE_DIRECTIVES = (".incbin", ".include")
_VBR6_CHARACTER_BITS = 12


def has_include_directive(content: bytes) -> bool:
    """Return True if the bitcode in `content` has assembly text with one of _INCLUDE_DIRECTIVES."""
    return any(pattern.search(content) for pattern in _compile_include_patterns())


@cache
def _compile_include_patterns() -> list[re.Pattern[bytes]]:
    """Return a pattern for each bit offset at which a directive may start."""
    return [
        re.compile(b"|".join(_make_vbr6_pattern(name, shift) for name in _INCLUDE_DIRECTIVES))
        for shift in range(8)
    ]


def _make_vbr6_pattern(text: str, shift: int) -> bytes:
    """Return a case-insensitive pattern for `text` as bitcode operands that start at bit `shift`.

    LLVM writes assembly text in unabbreviated records, where a printable character is two VBR6
    chunks. Only the bytes that `text` fills completely are matched.
    """
    variants = []
    for variant in (text.lower(), text.upper()):
        chunks = (code & 31 | 32 | code >> 5 << 6 for code in variant.encode())
        bits = sum(chunk << index * _VBR6_CHARACTER_BITS for index, chunk in enumerate(chunks))
        size = (len(text) * _VBR6_CHARACTER_BITS + shift) // 8
        variants.append((bits << shift).to_bytes(size + 1, "little")[bool(shift) : size])
    # A byte contains at most one bit that depends on case, so it has at most two values.
    return b"".join(
        rb"\x%02x" % lower if lower == upper else rb"[\x%02x\x%02x]" % (lower, upper)
        for lower, upper in zip(*variants, strict=True)
    )
