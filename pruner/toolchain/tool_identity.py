"""Finds the files that a tool reads for any command: its program, libraries and data files."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pruner.cache import entry, manifest
from pruner.cache.storage import Cache
from pruner.formats.host import elf
from pruner.formats.region import FormatError, map_file
from pruner.invocation import classification
from pruner.toolchain import tools
from pruner.util.environment import select_variables
from pruner.util.files import read_file

_LOADER_VARIABLES = r"LD_.*|OCL_ICD_.*|OPENCL_VENDOR_PATH"


class ToolIdentity(NamedTuple):
    files: list[str]
    """The program, the libraries that the loader resolves for it, and the files that it opens."""
    is_known: bool
    """False if no key can cover the tool: it is a script or another program that calls the real
    tool, it has no ToolSpec, or one of its parts was not found."""


def identify_tool(tool: str, cache: Cache) -> ToolIdentity:
    """Return the identity of the program `tool`, from `cache` if none of its files has changed."""
    program = classification.resolve_program(tool) or tool
    variables = map("=".join, select_variables(_LOADER_VARIABLES).items())
    spec = repr(tools.get_tool_spec(program))
    key = entry.compute_key("tool identity", os.uname().nodename, program, spec, *variables)
    metadata = cache.get_metadata(key)
    if metadata and (identity := manifest.deserialize_manifest(metadata, ToolIdentity)):
        return identity
    start_time_ns = time.time_ns()
    identity = _inspect_program(program)
    dependencies = [
        program,
        *identity.files,
        *filter(None, _list_parent_directories(identity.files)),
        *_list_library_search_paths(identity.files),
        *_list_opencl_vendor_paths(program),
        "/etc/ld.so.cache",
    ]
    if text := manifest.serialize_manifest(identity, dependencies, start_time_ns):
        cache.put_metadata(key, text.encode())
    return identity


def _inspect_program(program: str) -> ToolIdentity:
    spec = tools.get_tool_spec(program)
    try:
        files = _list_loaded_files(program, [*spec.dlopen_libraries, *_find_cpu_compilers(program)])
        has_signature = spec.signature is not None and any(
            map_file(file).find(spec.signature) >= 0 for file in files
        )
    except FormatError:
        return ToolIdentity([program], False)
    if spec.companion_pattern:
        for directory in _list_parent_directories(files):
            files += _list_matching_files(directory, spec.companion_pattern)
    siblings = [
        _inspect_program(os.path.join(os.path.dirname(program), name))
        for name in spec.sibling_programs
    ]
    files += [file for sibling in siblings for file in sibling.files]
    has_core_library = not spec.core_library_pattern or any(
        re.match(spec.core_library_pattern, os.path.basename(file)) for file in files
    )
    is_known = has_signature and has_core_library and all(sibling.is_known for sibling in siblings)
    files_by_real_path: dict[str, str] = {}
    for file in files:
        files_by_real_path.setdefault(os.path.realpath(file), file)
    return ToolIdentity(list(files_by_real_path.values()), is_known)


def _list_loaded_files(program: str, dlopen_libraries: list[str]) -> list[str]:
    """Return `program` and its libraries with `dlopen_libraries`, resolved as `ldd` does."""
    import subprocess

    if not elf.ElfFile(map_file(program)).get_sections(".interp"):
        return [program]
    preload = ":".join(filter(None, [os.environ.get("LD_PRELOAD"), *dlopen_libraries]))
    environment = os.environ | {"LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": preload}
    listing = subprocess.run([program], env=environment, capture_output=True).stdout
    paths = re.findall(r"^\t(?:.* => )?(.*) \(0x\w+\)$", os.fsdecode(listing), re.M)
    return [program, *filter(os.path.isfile, paths)]


def _list_parent_directories(files: list[str]) -> list[str]:
    """Return the distinct directories of `files` and of their symlink targets."""
    paths = (path for file in files for path in (file, os.path.realpath(file)))
    return list(dict.fromkeys(map(os.path.dirname, paths)))


def _list_matching_files(directory: str, pattern: str) -> list[str]:
    try:
        names = os.listdir(directory)
    except OSError:
        return []
    return [f"{directory}/{name}" for name in sorted(filter(re.compile(pattern).fullmatch, names))]


def _list_opencl_vendor_paths(program: str) -> list[str]:
    """Return the ICD directories and files that `program` reads, if it is `opencl-aot`."""
    if os.path.basename(program) != tools.OPENCL_AOT:
        return []
    override = os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OPENCL_VENDOR_PATH")
    bundled = f"{os.path.dirname(os.path.realpath(program))}/../etc/OpenCL/vendors"
    paths = [override] if override else [bundled, "/etc/OpenCL/vendors"]
    return [*paths, *(file for path in paths for file in _list_matching_files(path, r".*\.icd"))]


def _find_cpu_compilers(program: str) -> list[str]:
    """Return the libraries of Intel's OpenCL CPU runtime, if `program` is `opencl-aot`."""
    if not (vendor_paths := _list_opencl_vendor_paths(program)):
        return []
    libraries = os.environ.get("OCL_ICD_FILENAMES", "").split(":")
    for path in vendor_paths:
        libraries.append(path)
        if path.endswith(".icd"):
            with suppress(OSError):
                libraries.append(os.fsdecode(read_file(path)).strip())
    return [path for path in libraries if "intelocl" in os.path.basename(path)]


def _list_library_search_paths(files: list[str]) -> Iterator[str]:
    """Yield the paths at which a new library would shadow one of `files`."""
    search_path = os.environ.get("LD_LIBRARY_PATH")
    for directory in search_path.split(":") if search_path else ():
        # An empty entry is the working directory, which every link modifies.
        yield from [directory] if directory else map(os.path.basename, files)
