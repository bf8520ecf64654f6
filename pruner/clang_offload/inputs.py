"""Reads the inputs of a device link as artifacts, and rejects those that refer to other files."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from pruner.cache import entry
from pruner.cache.storage import Cache
from pruner.clang_offload import linker_scripts
from pruner.engine.graph.nodes import Artifact, ArtifactRole, Extent, compute_digest
from pruner.errors import UncacheableError
from pruner.formats.device import bitcode, inline_assembly
from pruner.formats.host import archive, elf
from pruner.formats.region import FormatError, Region
from pruner.toolchain import linker_arguments, tools
from pruner.util.files import read_file

_ELF_TYPE, _ET_REL = slice(16, 18), b"\1\0"
# A unit with no kernel of its own gives a far smaller module than this.
_MAX_PARSED_MODULE_BYTES = 64 << 10


class InputReader:
    """Reads the inputs of one device link. Its methods raise UncacheableError."""

    def __init__(self, linker: str, cache: Cache) -> None:
        self._is_lld = os.path.basename(linker) != tools.NVLINK_WRAPPER
        self._loads_dependent_libraries = os.path.basename(linker) == tools.LD_LLD
        self._cache = cache
        self._copy_counts: Counter[str] = Counter()

    def read_input(self, path: str, role: ArtifactRole) -> Artifact:
        """Read the object, archive or implicit linker script at `path`."""
        content = _read_regular_file(path)
        if not _is_relocatable_input(content):
            if self._is_lld and linker_scripts.is_self_contained(content):
                return self.read_data_file(path)
            raise UncacheableError(
                f"{path} is not bitcode, a relocatable object or a regular archive"
            )
        if self._loads_dependent_libraries and _has_dependent_libraries(content):
            raise UncacheableError("an input names a library with #pragma comment(lib)")
        if self._is_lld and inline_assembly.has_include_directive(content):
            raise UncacheableError("an input has inline assembly with .incbin or .include")
        digest = compute_digest(content)
        source: bytes | Extent = Extent(path, 0, len(content))
        if len(content) <= _MAX_PARSED_MODULE_BYTES and content.startswith(bitcode.MAGIC):
            digest, source = self._compute_digest_without_name(content, digest), content
        # ThinLTO rejects two modules of one name, so equal inputs must not share a file.
        extension = ".a" if content.startswith(archive.MAGIC) else ".o"
        suffix = f".{self._copy_counts[digest]}{extension}"
        self._copy_counts[digest] += 1
        return Artifact(digest, suffix, role, source, path)

    def read_data_file(self, path: str) -> Artifact:
        """Read the file that an option names, such as a version script."""
        content = _read_regular_file(path)
        return Artifact(compute_digest(content), ".txt", "library", content, path)

    def read_linker_script(self, path: str) -> Artifact:
        script = self.read_data_file(path)
        if not linker_scripts.is_self_contained(script.read()):
            raise UncacheableError(f"linker script {path} may name or match an input file")
        return script

    def _compute_digest_without_name(self, content: bytes, digest: str) -> str:
        """Return a digest of the module `content` that ignores its source file name, if safe.

        The main units of two programs often differ, for the device, only in that name. Full LTO
        drops it when it merges the modules, but ThinLTO keeps it, and then `digest` is returned.
        """
        key = entry.compute_key("module without its name", digest)
        if cached_digest := self._cache.get_metadata(key):
            return cached_digest.decode()
        with suppress(FormatError):
            module = bitcode.BitcodeModule(Region(content))
            digest = digest if module.has_thin_lto_summary() else module.compute_metadata_digest()
        self._cache.put_metadata(key, digest.encode())
        return digest


def find_library(name: str, directories: list[str]) -> str:
    """Return the static library for `-l<name>` in `directories`, or raise UncacheableError."""
    if name == "cudadevrt":
        raise UncacheableError("nvlink searches for -lcudadevrt in its own directories")
    path = _find_existing_path(linker_arguments.list_library_candidates(name, directories))
    if not path:
        raise UncacheableError(f"-l{name} is in none of the -L directories")
    if path.endswith(".so") or not os.path.isfile(path):
        raise UncacheableError(f"{path} is not a static library")
    return path


def find_script(name: str, directories: list[str]) -> str:
    """Return the path of the script `name`: in the working directory, or else in `directories`."""
    if os.path.exists(name):
        return name
    candidates = linker_arguments.list_library_candidates(f":{name}", directories)
    return _find_existing_path(candidates) or name


def _find_existing_path(candidates: Iterable[str]) -> str:
    for path in candidates:
        if path.startswith(("=", "$SYSROOT")):
            raise UncacheableError(f"search path {path} depends on the sysroot")
        if os.path.exists(path):
            return path
    return ""


def _read_regular_file(path: str) -> bytes:
    if not os.path.isfile(path):
        raise UncacheableError(f"{path} is not a regular file")
    try:
        return read_file(path)
    except OSError as error:
        raise UncacheableError(f"{path}: {error.strerror}") from None


def _is_relocatable_input(content: bytes) -> bool:
    """Return True for bitcode, a relocatable object, a regular archive or an empty file.

    A script or a thin archive names other files, and a shared library's name enters the image.
    HIP's legacy driver passes an empty file for an object with no device code.
    """
    if content.startswith(elf.MAGIC):
        return content[_ELF_TYPE] == _ET_REL
    return not content or content.startswith((bitcode.MAGIC, archive.MAGIC))


def _has_dependent_libraries(content: bytes) -> bool:
    """Search `content` for the name of that list, which in bitcode may start at any bit."""
    name = b"llvm.dependent-libraries"
    bits = int.from_bytes(name, "little")
    shifted_names = ((bits << shift).to_bytes(len(name) + 1, "little")[1:-1] for shift in range(8))
    return b".deplibs\0" in content or any(pattern in content for pattern in shifted_names)
