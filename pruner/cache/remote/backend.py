"""Define the remote cache's backend interface, and implement it for a directory."""

from typing import Protocol

from pruner.cache.local_storage import LocalStorage
from pruner.cache.remote.timeouts import ReceiveCallback


class EntryRejectedError(OSError):
    """An error that a healthy server also returns, for an oversized or a missing entry."""


class RemoteBackend(Protocol):
    """Both methods raise OSError with a message that contains no credential."""

    def read(self, key: str, on_receive: ReceiveCallback) -> bytes | None: ...

    def write(self, key: str, content: bytes) -> None: ...


class FileBackend:
    def __init__(self, root: str, is_writable: bool) -> None:
        self._storage = LocalStorage(root)
        self._is_writable = is_writable

    def read(self, key: str, on_receive: ReceiveCallback) -> bytes | None:
        content = self._storage.read(key)
        if content is not None and self._is_writable:
            self._storage.mark_used(key)
        on_receive(len(content or b""))
        return content

    def write(self, key: str, content: bytes) -> None:
        if not self._storage.write(key, content):
            raise OSError(f"cannot write to directory {self._storage.root}")
