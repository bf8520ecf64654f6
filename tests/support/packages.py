"""Builds packages of each supported format."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from compression import zstd
from functools import partial

import lz4.frame

COMPRESSORS = {
    ".gz": partial(gzip.compress, compresslevel=1, mtime=0),
    ".bz2": bz2.compress,
    ".xz": partial(lzma.compress, preset=0),
    ".lzma": partial(lzma.compress, format=lzma.FORMAT_ALONE, preset=0),
    ".zst": zstd.compress,
    ".lz4": lz4.frame.compress,
}
SUFFIXES = [".whl", ".conda", ".tar", *(f".tar{suffix}" for suffix in COMPRESSORS)]


def create_tarball(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def create_zip(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, content in members.items():
            file.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


def write_package(path, members):
    """Write `members` to `path`, in the package format of its suffix."""
    if path.suffix == ".whl":
        content = create_zip(members)
    elif path.suffix == ".conda":
        parts = {"info": {"info/index.json": b"{}"}, "pkg": members}
        tarballs = {
            f"{name}-{path.stem}.tar.zst": zstd.compress(create_tarball(contents))
            for name, contents in parts.items()
        }
        content = create_zip({"metadata.json": b"{}", **tarballs}, zipfile.ZIP_STORED)
    else:
        content = COMPRESSORS.get(path.suffix, bytes)(create_tarball(members))
    path.write_bytes(content)
    return path
