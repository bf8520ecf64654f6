"""Finds the shared libraries that the dynamic loader may load with a link's output."""

import os
from collections.abc import Iterable, Iterator, Sequence

from pruner.formats.host import dynamic, elf
from pruner.formats.region import add_error_context, map_file
from pruner.sycl.kernel_gc.errors import LivenessUnknownError
from pruner.toolchain import linker_arguments

_SYSTEM_DIRECTORIES = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


class LibraryLoader:
    """Follows DT_NEEDED. The environment at run time decides between several files of one name,
    so it opens all of them."""

    def __init__(self, linker_args: Sequence[str]) -> None:
        self._directories = dict.fromkeys(linker_arguments.get_search_directories(linker_args))
        self._opened_files: set[tuple[int, int]] = set()
        self._candidates: dict[str, bool] = {}
        paths = linker_arguments.get_option_values(linker_args, "rpath", "rpath-link", "R")
        paths += [os.environ.get(name, "") for name in ("LD_RUN_PATH", "LD_LIBRARY_PATH")]
        output_path = linker_arguments.get_output_path(linker_args)
        self._add_directories(":".join(paths).split(":"), output_path)

    def find_libraries(self, name: str, directories: Iterable[str] = ()) -> list[str]:
        """Return each 64-bit ELF file `name` in `directories`, by default those known so far."""
        paths = [name] if "/" in name else [f"{d}/{name}" for d in directories or self._directories]
        for path in set(paths) - self._candidates.keys():
            is_file = os.path.isfile(path)
            self._candidates[path] = is_file and map_file(path).startswith(elf.MAGIC_ELF64_LSB)
        return [path for path in paths if self._candidates[path]]

    def open_libraries(self, paths: Sequence[str]) -> Iterator[tuple[str, elf.ElfFile]]:
        """Yield those of `paths` and their dependencies that no earlier call has yielded.

        Raise LivenessUnknownError if a dependency is not found.
        """
        self._add_directories(map(os.path.dirname, paths), "")
        pending_paths = list(paths)
        for path in pending_paths:
            status = os.stat(path)
            if (status.st_dev, status.st_ino) in self._opened_files:
                continue
            self._opened_files.add((status.st_dev, status.st_ino))
            with add_error_context(path):
                library = elf.ElfFile(map_file(path))
                dependencies = dynamic.read_dependencies(library)
            if not library.has_sections():
                raise LivenessUnknownError(f"the library {path} has no section headers")
            # The directories stay in use, because DT_RPATH also applies to indirect dependencies.
            for origin in (path, os.path.realpath(path)):
                self._add_directories(dependencies.search_directories, origin)
            for name in dependencies.needed_libraries:
                candidates = self.find_libraries(name)
                candidates = candidates or self.find_libraries(name, _list_system_directories())
                if not candidates:
                    raise LivenessUnknownError(f"{path} needs {name}, which is not found")
                pending_paths += candidates
            yield path, library

    def _add_directories(self, directories: Iterable[str], origin_file: str) -> None:
        """Add `directories`, in which `$ORIGIN` stands for the directory of `origin_file`."""
        origin = os.path.dirname(os.path.abspath(origin_file))
        for directory in filter(None, directories):
            expanded = directory.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
            self._directories.setdefault(expanded)


def _list_system_directories() -> list[str]:
    from glob import glob

    paths = glob("/etc/ld.so.conf") + glob("/etc/ld.so.conf.d/*.conf")
    tokens = os.fsdecode(b"\n".join(bytes(map_file(path)) for path in paths)).split()
    return [*(token for token in tokens if token.startswith("/")), *_SYSTEM_DIRECTORIES]
