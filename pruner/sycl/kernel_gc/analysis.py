"""The liveness analysis of a host link: a GC link, a scan of its libraries, and `mark_live`."""

from collections.abc import Sequence
from typing import NamedTuple

from pruner.engine.context import Context, Reporter
from pruner.formats.host import dynamic
from pruner.sycl.kernel_gc.gc_link import GcLink, Linker, run_gc_link
from pruner.sycl.kernel_gc.mark_live import LibraryScan, Liveness, mark_live, scan_library
from pruner.sycl.kernel_gc.shared_libraries import LibraryLoader


class Analysis(NamedTuple):
    gc_link: GcLink
    liveness: Liveness


class LinkAnalyzer:
    """Analyzes the linker arguments `args`, which name no images. It scans each library once, and
    so must be discarded after an error."""

    def __init__(self, args: Sequence[str], context: Context) -> None:
        self._args = args
        self._context = context
        self._loader = LibraryLoader(args)
        self._scans: dict[str, LibraryScan] = {}

    async def analyze_link(self, linker: Linker, reporter: Reporter) -> Analysis:
        """Return the analysis of a GC link by `linker`, or raise LivenessUnknownError."""
        gc_link = await run_gc_link(linker, self._args, self._context, self._scan_sycl_runtime)
        needed_names = dynamic.read_dependencies(gc_link.output).needed_libraries
        needed_paths = [path for name in needed_names for path in self._loader.find_libraries(name)]
        self._scan_libraries([*gc_link.shared_libraries, *needed_paths])
        return Analysis(gc_link, mark_live(gc_link.output, self._scans, reporter.print_warning))

    def _scan_sycl_runtime(self) -> None:
        """Scan libsycl and its dependencies, which are known before the linker lists them."""
        if "-lsycl" in self._args:
            self._scan_libraries(self._loader.find_libraries("libsycl.so")[:1])

    def _scan_libraries(self, paths: Sequence[str]) -> None:
        for path, library in self._loader.open_libraries(paths):
            self._scans[path] = scan_library(path, library)
