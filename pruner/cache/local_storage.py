"""Store each cache entry as one file in a directory. Writes use rename, so they need no lock."""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pruner.cache import entry

_SHARD_PATTERN = r"[0-9a-f]{2}"
_ENTRY_PATTERN = r"[0-9a-f]{62}\.pruner(\.[0-9a-f]{16}\.tmp)?"
_MAX_TEMPORARY_FILE_AGE_SECONDS = 3600


class StoredFile(NamedTuple):
    last_used_time: float
    size: int
    path: str


def write_file_atomically(path: str, content: bytes, mode: int) -> None:
    temporary_path = f"{path}.{os.urandom(8).hex()}.tmp"
    try:
        with open(
            os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb"
        ) as file:
            file.write(content)
        os.replace(temporary_path, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary_path)
        raise


def is_writable_only_by_user(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


class LocalStorage:
    def __init__(self, root: str, file_mode: int = 0o666) -> None:
        self.root = root
        self._file_mode = file_mode

    def read(self, key: str, require_private: bool = False) -> bytes | None:
        """Return the entry for `key`, or None if it is missing, unreadable or too large.

        With `require_private`, also return None if another user can write the file.
        """
        try:
            with open(
                os.open(self._get_entry_path(key), os.O_RDONLY | os.O_NONBLOCK), "rb", 0
            ) as file:
                status = os.fstat(file.fileno())
                is_entry = stat.S_ISREG(status.st_mode) and status.st_size <= entry.MAX_ENTRY_SIZE
                if not is_entry or (require_private and not is_writable_only_by_user(status)):
                    return None
                return file.readall()
        except OSError:
            return None

    def find_private_file(self, key: str) -> str | None:
        """Return the path for `key` if it is a regular file that no other user can write."""
        with suppress(OSError):
            status = os.lstat(path := self._get_entry_path(key))
            if stat.S_ISREG(status.st_mode) and is_writable_only_by_user(status):
                return path
        return None

    def write(self, key: str, content: bytes) -> bool:
        """Store `content` under `key`. Return False on an I/O error."""
        path = self._get_entry_path(key)
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_file_atomically(path, content, self._file_mode)
        except OSError:
            return False
        return True

    def mark_used(self, key: str) -> None:
        with suppress(OSError):
            os.utime(self._get_entry_path(key))

    def is_empty(self) -> bool:
        return not any(_scan_directory(self.root, _SHARD_PATTERN))

    def list_files(self) -> list[StoredFile]:
        """Return the files that match pruner's naming pattern, so that no other file is evicted."""
        files = []
        for shard in _scan_directory(self.root, _SHARD_PATTERN):
            for file in () if shard.is_symlink() else _scan_directory(shard.path, _ENTRY_PATTERN):
                with suppress(OSError):
                    status = file.stat(follow_symlinks=False)
                    files.append(StoredFile(status.st_mtime, status.st_size, file.path))
        return files

    def trim_to_size(self, limit: int) -> int:
        """Evict least recently used entries down to `limit` bytes; return the remaining size."""
        files = sorted(self.list_files())
        total_size = sum(file.size for file in files)
        stale_time = time.time() - _MAX_TEMPORARY_FILE_AGE_SECONDS
        for file in files:
            is_stale = file.path.endswith(".tmp") and file.last_used_time < stale_time
            if total_size > limit or limit == 0 or is_stale:
                with suppress(OSError):
                    os.unlink(file.path)
                    total_size -= file.size
        return total_size

    def _get_entry_path(self, key: str) -> str:
        return f"{self.root}/{key[:2]}/{key[2:]}.pruner"


def _scan_directory(directory: str, pattern: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(directory) as entries:
        yield from (child for child in entries if re.fullmatch(pattern, child.name))
