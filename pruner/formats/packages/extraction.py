"""Extracts the members of zip files and tarballs, and compressed files, one at a time."""

import bz2
import gzip
import lzma
import mmap
import tarfile
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from functools import partial
from struct import Struct
from typing import IO, Any, NamedTuple

import lz4.frame

from pruner.formats import compression
from pruner.formats.packages import detection, streams
from pruner.formats.region import OUT_OF_MEMORY_MESSAGE, FormatError, Region, RegionFile

MAX_EXTRACTED_SIZE = 16 << 30
"""The limit for the decompressed bytes of one file on disk, summed over all nesting levels."""
MAX_IN_MEMORY_SIZE = 16 << 20
"""The limit above which a member is extracted to an unnamed temporary file."""

_LOCAL_HEADER = Struct("<26xHH")
# The formats themselves bound the memory of gzip, bzip2 and LZ4.
_STREAM_OPENERS: dict[str, Callable[[Region], Any]] = {
    "tar": RegionFile.open_region,
    "gzip": lambda data: gzip.open(RegionFile.open_region(data)),  # noqa: SIM115
    "bzip2": lambda data: bz2.open(RegionFile.open_region(data)),  # noqa: SIM115
    "xz": streams.open_xz,
    "zstd": lambda data: zstd.open(
        RegionFile.open_region(data), options=compression.get_zstd_options()
    ),
    "lz4": lambda data: lz4.frame.open(RegionFile.open_region(data)),
}
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    EOFError,
    OSError,
    ValueError,
    RuntimeError,
    OverflowError,
)


class ExtractionBudget:
    def __init__(self) -> None:
        self._remaining_bytes = MAX_EXTRACTED_SIZE

    def consume_bytes(self, size: int) -> None:
        self._remaining_bytes -= size
        if self._remaining_bytes < 0:
            raise FormatError(
                f"decompressed size exceeds the limit of {MAX_EXTRACTED_SIZE >> 30} GiB"
            )


class PackageMember(NamedTuple):
    name: str
    """Empty for the contents of a compressed file."""
    read_content: Callable[[], Region | Iterator[bytes]]
    """Reader that is valid until the next member is requested."""


def read_members(
    data: Region, package_format: str, budget: ExtractionBudget
) -> Iterator[PackageMember]:
    with _convert_errors(f"corrupt {package_format} file"):
        if package_format == "zip":
            yield from _read_zip_members(data, budget)
            return
        with _STREAM_OPENERS[package_format](data) as stream:
            is_tar = (
                detection.detect_package_format(Region(stream.read(tarfile.BLOCKSIZE))) == "tar"
            )
        with _STREAM_OPENERS[package_format](data) as stream:
            if is_tar:
                yield from _read_tar_members(stream, budget)
            else:
                yield PackageMember("", partial(_read_limited_chunks, stream, budget))


@contextmanager
def extract_member(
    member: PackageMember, is_selected: Callable[[Region], bool]
) -> Iterator[tuple[Region, bool]]:
    """Yield the content of `member`, valid only in the block, and whether it is on disk.

    If `is_selected` rejects the first chunk, only that chunk is extracted.
    """
    with _convert_errors("cannot be extracted"):
        chunks = member.read_content()
        prefix = chunks if isinstance(chunks, Region) else _read_prefix(chunks, is_selected)
    if isinstance(chunks, Region) or len(prefix) <= MAX_IN_MEMORY_SIZE:
        yield prefix, False
        return
    with tempfile.TemporaryFile() as temporary_file:
        with _convert_errors("cannot be extracted"):
            temporary_file.write(prefix.get_view())
            del prefix
            temporary_file.writelines(chunks)
            temporary_file.flush()
        yield Region(mmap.mmap(temporary_file.fileno(), 0, prot=mmap.PROT_READ)), True
        temporary_file.truncate(0)


def _read_prefix(chunks: Iterator[bytes], is_selected: Callable[[Region], bool]) -> Region:
    content = bytearray(next(chunks, b""))
    if len(content) < streams.CHUNK_SIZE or is_selected(Region(content)):
        while len(content) <= MAX_IN_MEMORY_SIZE and (chunk := next(chunks, b"")):
            content += chunk
    return Region(content)


def _read_zip_members(data: Region, budget: ExtractionBudget) -> Iterator[PackageMember]:
    def read_content(member: zipfile.ZipInfo) -> Region | Iterator[bytes]:
        # zipfile warns of a zip bomb if two entries have one offset; `budget` bounds the cost.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            source = zip_file.open(member)
        if member.compress_type == zipfile.ZIP_DEFLATED:
            return _read_chunks(source)
        lengths = data.unpack(_LOCAL_HEADER, member.header_offset, "member header")
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        if member.compress_type != zipfile.ZIP_STORED:
            compressed_data = data.get_slice(start, member.compress_size, "member")
            return streams.decompress_zip_member(compressed_data, member)
        stored_data = data.get_slice(start, member.file_size, "member")
        if zlib.crc32(stored_data.get_view()) != member.CRC:
            raise zipfile.BadZipFile("CRC-32 mismatch")
        return stored_data

    with zipfile.ZipFile(RegionFile.open_region(data)) as zip_file:
        files = [
            info for info in zip_file.infolist() if info.file_size or info.filename[-1:] != "/"
        ]
        budget.consume_bytes(sum(member.file_size for member in files))
        for member in files:
            yield PackageMember(member.filename or ".", partial(read_content, member))


def _read_tar_members(stream: IO[bytes], budget: ExtractionBudget) -> Iterator[PackageMember]:
    tar_stream: Any = _TarStream(stream)
    with tarfile.TarFile(fileobj=tar_stream) as tar:
        for member in iter(tar.next, None):
            # tarfile would keep every header, and a small file can hold millions.
            tar.members.clear()  # type: ignore[attr-defined]
            if member.size < 0:
                raise tarfile.ReadError(f"{member.name} has a negative size")
            budget.consume_bytes(tarfile.BLOCKSIZE + member.size)
            if not (member.islnk() or member.issym()) and (source := tar.extractfile(member)):
                yield PackageMember(
                    member.name.removeprefix("./") or ".", partial(_read_chunks, source)
                )
    # tarfile treats a corrupt header as the end, and never reads the compressor's checksum.
    if tar_stream.last_read != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("truncated archive or corrupt header")
    for chunk in _read_chunks(stream):
        budget.consume_bytes(len(chunk))
        if chunk.strip(b"\0"):
            raise tarfile.ReadError("trailing data after the end of the archive")


class _TarStream:
    """A stream wrapper that rejects oversized extended headers and records the last read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.last_read = stream, b""
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable

    def read(self, size: int) -> bytes:
        if not 0 <= size <= streams.CHUNK_SIZE:
            raise tarfile.ReadError(f"invalid header size of {size:,} bytes")
        self.last_read = self._stream.read(size)
        return self.last_read


def _read_limited_chunks(stream: IO[bytes], budget: ExtractionBudget) -> Iterator[bytes]:
    for chunk in _read_chunks(stream):
        compression.validate_decompressed_size(stream.tell())
        budget.consume_bytes(len(chunk))
        yield chunk


def _read_chunks(source: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(source.read, streams.CHUNK_SIZE), b"")


@contextmanager
def _convert_errors(context: str) -> Iterator[None]:
    try:
        yield
    except _CORRUPTION_ERRORS as error:
        raise FormatError(f"{context}: {error}") from None
    except MemoryError:
        raise FormatError(OUT_OF_MEMORY_MESSAGE) from None
