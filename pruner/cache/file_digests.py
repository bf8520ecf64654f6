"""Cache the digests of toolchain files, which are too large to hash on every link."""

import hashlib
import os
import time
from collections.abc import Sequence

from pruner.cache import entry
from pruner.cache.storage import Cache

# A newer file could be modified again without a change in its timestamp.
_MIN_FILE_AGE_NS = 2 * 10**9


def get_stat_signature(path: str) -> str:
    """Return a string that changes whenever `path` does. `touch` can set mtime, but not ctime."""
    try:
        status = os.stat(path)
    except OSError:
        return "missing"
    times = f"{status.st_mtime_ns} {status.st_ctime_ns}"
    return f"{status.st_dev} {status.st_ino} {status.st_size} {times}"


class FileDigestCache:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._start_time_ns = time.time_ns()
        self._signatures: dict[str, str] = {}
        self._digests: dict[str, str] = {}

    def compute_digest(self, paths: Sequence[str]) -> str:
        """Return a digest of the contents of `paths` that does not depend on their locations."""
        signatures = self.track_files(paths)
        key = entry.compute_key("fingerprint", *paths, *signatures)
        if cached_digest := self._cache.get_metadata(key):
            return cached_digest.decode()
        for path, signature in zip(paths, signatures, strict=True):
            self._digests[signature] = self._digests.get(signature) or _hash_file(path)
        digest = entry.compute_digest(*map(self._digests.__getitem__, signatures))
        if all(
            parse_ctime_ns(signature) < self._start_time_ns - _MIN_FILE_AGE_NS
            for signature in signatures
        ):
            self._cache.put_metadata(key, digest.encode())
        return digest

    def track_files(self, paths: Sequence[str]) -> list[str]:
        """Return the stat signature that each of `paths` had when it was first tracked."""
        for path in paths:
            if path not in self._signatures:
                self._signatures[path] = get_stat_signature(path)
        return [self._signatures[path] for path in paths]

    def are_files_unchanged(self) -> bool:
        """Return True if no tracked file has changed since this object was created."""
        return all(
            get_stat_signature(path) == signature
            and not self._start_time_ns < parse_ctime_ns(signature) <= time.time_ns()
            for path, signature in list(self._signatures.items())
        )


def parse_ctime_ns(signature: str) -> int:
    return 0 if signature == "missing" else int(signature.rpartition(" ")[2])


def _hash_file(path: str) -> str:
    # A first link reads 300 MB of tools, and XXH3 does that six times as fast as SHA-256.
    from xxhash import xxh3_128

    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, xxh3_128).hexdigest()
    except FileNotFoundError:
        return "missing"
    except OSError:
        # A random digest ensures that an unreadable file never causes a hit.
        return os.urandom(16).hex()
