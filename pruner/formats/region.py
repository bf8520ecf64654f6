"""The bounds-checked reader that all parsers use, and the error that they raise."""

import io
import mmap
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from struct import Struct
from typing import IO, Any

Buffer = bytes | bytearray | mmap.mmap
"""A bytearray holds decompressed data; the other types hold a file."""

OUT_OF_MEMORY_MESSAGE = "cannot read file: out of memory"

_MAX_UNMAPPED_SIZE = 1 << 17  # up to this size, read() is faster than mmap()
_ZEROS = re.compile(rb"\0*")


class FormatError(Exception):
    """Unreadable input. The message lists the locations, outermost first, and then the cause."""


@contextmanager
def add_error_context(context: str) -> Iterator[None]:
    """Prefix `context` to the message of any FormatError raised in the block."""
    try:
        yield
    except FormatError as error:
        raise type(error)(f"{context}: {error}") from None


class Region:
    """A byte range of a buffer. Slicing copies nothing, and `start` is an offset in the buffer.

    A method with a `description` raises a FormatError that names it if the range is out of bounds.
    """

    __slots__ = ("buffer", "size", "start")

    def __init__(self, buffer: Buffer, start: int = 0, size: int | None = None) -> None:
        self.buffer = buffer
        self.start = start
        self.size = len(buffer) - start if size is None else size

    def __len__(self) -> int:
        return self.size

    def __bytes__(self) -> bytes:
        return bytes(self.buffer[self.start : self.start + self.size])

    def get_view(self) -> memoryview:
        return memoryview(self.buffer)[self.start : self.start + self.size]

    def get_slice(self, offset: int, size: int, description: str) -> Region:
        return Region(self.buffer, self._get_checked_offset(offset, size, description), size)

    def get_prefix(self, max_size: int) -> Region:
        return Region(self.buffer, self.start, min(self.size, max_size))

    def get_suffix(self, offset: int, description: str) -> Region:
        return self.get_slice(offset, max(self.size - offset, 0), description)

    def skip_zero_padding(self) -> Region:
        zeros = _ZEROS.match(self.get_view())
        return self.get_suffix(zeros.end() if zeros else 0, "padding")

    def unpack(self, layout: Struct, offset: int, description: str) -> tuple[Any, ...]:
        return layout.unpack_from(
            self.buffer, self._get_checked_offset(offset, layout.size, description)
        )

    def unpack_records(self, layout: Struct) -> Iterator[tuple[Any, ...]]:
        """Iterate over the region as an array of `layout`, ignoring a partial last record."""
        return layout.iter_unpack(self.get_prefix(self.size - self.size % layout.size).get_view())

    def startswith(self, magic: bytes) -> bool:
        return self.buffer[self.start : self.start + min(len(magic), self.size)] == magic

    def find(self, needle: bytes, offset: int = 0) -> int:
        """Return the offset of `needle` in this region, searching from `offset`, or -1."""
        if offset > self.size:
            return -1
        index = self.buffer.find(needle, self.start + offset, self.start + self.size)
        return index - self.start if index >= 0 else -1

    def read_string(self, offset: int, description: str, terminator: bytes = b"\0") -> str:
        end = self.find(terminator, offset)
        if end < 0:
            raise FormatError(f"{description}: unterminated string at offset {self.start + offset}")
        return os.fsdecode(bytes(self.buffer[self.start + offset : self.start + end]))

    def read_lines(self, description: str) -> bytes:
        """Return the content, which must end with a newline."""
        text = bytes(self)
        if not text.endswith(b"\n"):
            raise FormatError(f"{description} of {len(text)} bytes does not end with a newline")
        return text

    def _get_checked_offset(self, offset: int, size: int, description: str) -> int:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise FormatError(
                f"{description}: size {size} runs past the end at offset {self.start + offset}"
            )
        return self.start + offset


class RegionFile(io.RawIOBase):
    """A seekable, read-only file object over a region, for libraries that read files."""

    def __init__(self, data: Region) -> None:
        self._data, self._position = data, 0

    @classmethod
    def open_region(cls, data: Region) -> IO[bytes]:
        return (
            io.BytesIO(bytes(data))
            if len(data) <= _MAX_UNMAPPED_SIZE
            else io.BufferedReader(cls(data))
        )

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError(f"cannot seek to negative offset {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        content = self._data.get_view()[self._position :][: len(buffer)]
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def validate_no_overlap(regions: Iterable[Region]) -> None:
    """Raise FormatError if `regions` overlap, which would let a small file cost unbounded time."""
    end = 0
    for start, size in sorted((region.start, len(region)) for region in regions if region):
        if start < end:
            raise FormatError(f"entries overlap at offset {start}")
        end = start + size


def map_file(path: str) -> Region:
    """Return the content of `path`. A large file keeps a descriptor open while it is referenced."""
    try:
        # O_NONBLOCK keeps open() from blocking on a named pipe.
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            file_stat = os.fstat(fd)
            if not stat.S_ISREG(file_stat.st_mode):
                raise FormatError("not a regular file")
            if file_stat.st_size <= _MAX_UNMAPPED_SIZE:
                return Region(os.read(fd, file_stat.st_size))
            return Region(mmap.mmap(fd, 0, prot=mmap.PROT_READ))
        finally:
            os.close(fd)
    except OSError as error:
        raise FormatError(error.strerror) from None
    except ValueError as error:
        raise FormatError(str(error)) from None
