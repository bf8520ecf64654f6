"""Fingerprints the kernels whose name is in more than one image or payload."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from pruner.audit.model import BodyFingerprint, Code
from pruner.formats.device.registry import DeviceCode, open_code
from pruner.formats.region import FormatError, Region
from pruner.payloads.containers import OffloadEntry, split_image
from pruner.util.text_format import demangle_symbol

_INTERNAL_LINKAGE = re.compile(r"_GLOBAL__N|Z(N\w{0,256}?)?L\d")
_FUNCTION_SCOPE = re.compile(r"\)( const)?::|\bmain::")


def find_collision_candidates(codes: Iterable[Code]) -> set[str]:
    """Return the names that may denote different kernels in two distinct members of `codes`."""
    first_digests: dict[tuple[str, str, str], str] = {}
    distinct_codes = {code.digest: code for code in codes if code.kind == "sycl"}
    repeated_symbols = {
        kernel.symbol
        for digest, code in distinct_codes.items()
        for kernel in code.kernels
        if first_digests.setdefault((code.stage, code.target, kernel.symbol), digest) != digest
    }
    return set(filter(_can_collide, repeated_symbols))


def compute_body_fingerprints(
    code: Code, data: Region, symbols: Collection[str], default_level: str = ""
) -> tuple[BodyFingerprint, ...]:
    """Fingerprint the kernels of `code` that are in `symbols`, from its decompressed `data`.

    `default_level` is the optimization level to assume if `data` does not record one.
    """
    kernels = {kernel.symbol for kernel in code.kernels if kernel.symbol in symbols}
    for entry in split_image(OffloadEntry(code.kind, code.target, data, 0)) if kernels else ():
        # A back end may store its input in a private dialect, which does not parse.
        with suppress(FormatError):
            binary = open_code(entry.data)
            source = binary.find_embedded_ir() or binary
            if fingerprints := _fingerprint_kernels(source, kernels, default_level):
                return fingerprints
    return ()


def _fingerprint_kernels(
    source: DeviceCode, kernels: Collection[str], default_level: str
) -> tuple[BodyFingerprint, ...]:
    dialect, level = source.read_fingerprint_basis()
    level = default_level if level is None else level
    # Inlining depends on the rest of a unit, so one source may give two optimized bodies.
    return tuple(
        BodyFingerprint(symbol, f"{dialect} -O{level} {call_count if level != '0' else ''}", digest)
        for symbol, (digest, call_count) in source.compute_fingerprints(kernels).items()
    )


def _can_collide(symbol: str) -> bool:
    """Return False if `symbol` names a type that is local to a function with external linkage."""
    if _INTERNAL_LINKAGE.search(symbol):
        return True
    return not (symbol.startswith("_ZTSZ") or _FUNCTION_SCOPE.search(demangle_symbol(symbol)))
