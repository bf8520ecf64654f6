"""Remembers the headers that submit a kernel, to save a guarded host pass that would fail."""

import json
import re

from xxhash import xxh3_128_hexdigest

from pruner.cache import entry
from pruner.cache.storage import Cache
from pruner.sycl.compile.preprocessed import TranslationUnit

_KEY = entry.compute_key("headers that submit kernels")
_MAX_HEADER_COUNT = 64
_DISPROVED = "disproved"
_INSTANTIATION_NOTE = re.compile(r"^(?:\x1b\[\w*m)*(.+?):\d+:\d+: .*requested here", re.M)


def find_kernel_header(cache: Cache, unit: TranslationUnit) -> str:
    """Return a header of `unit` that has submitted a kernel before, or an empty string."""
    for path, digest in _load_digests(cache).items():
        if xxh3_128_hexdigest(unit.tokens_by_path.get(path, b"")) == digest:
            return path
    return ""


def record_kernel_origin(cache: Cache, diagnostics: str, unit: TranslationUnit, source: str) -> str:
    """Return the file in which the instantiation behind the guard's `diagnostics` began."""
    path = "".join(_INSTANTIATION_NOTE.findall(diagnostics)[-1:])
    tokens = unit.tokens_by_path.get(path)
    if tokens and path != source and _load_digests(cache).get(path) != _DISPROVED:
        _store_digest(cache, path, xxh3_128_hexdigest(tokens))
    return path


def disprove_kernel_header(cache: Cache, unit: TranslationUnit) -> None:
    """Record that `unit` has no kernel. clang's backtrace may end inside a header's template."""
    if path := find_kernel_header(cache, unit):
        _store_digest(cache, path, _DISPROVED)


def _load_digests(cache: Cache) -> dict[str, str]:
    return dict(json.loads(cache.get_metadata(_KEY) or "[]"))


def _store_digest(cache: Cache, path: str, digest: str) -> None:
    digests = list((_load_digests(cache) | {path: digest}).items())
    cache.put_metadata(_KEY, json.dumps(digests[-_MAX_HEADER_COUNT:]).encode())
