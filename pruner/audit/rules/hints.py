"""Provides the parts of hints that depend on the offload model.

`tests/integration/check/test_hints.py` applies every hint to a real file.
"""

from collections.abc import Iterable

from pruner.audit.model import Code
from pruner.targets.target_names import find_nearest_target

LINK_WITHOUT_FSYCL = "The file has no kernel, so link it with -lsycl instead of -fsycl."

COMPILE_FOR_HOST_ONLY = {
    "sycl": "compile it without -fsycl and the other -fsycl options. If it includes sycl.hpp, "
    "add -isystem with the include directory next to the compiler's bin directory",
    "openmp": "compile it with -fopenmp, but without --offload-arch and -fopenmp-targets",
    "cuda": "compile it with --offload-host-only for clang, or with -x c++ for nvcc",
    "hip": "compile it with --offload-host-only",
}
_TARGET_OPTIONS = {
    "sycl": "-fsycl-targets (or the -device list, for an Intel GPU under spir64_gen)",
    "openmp": "--offload-arch for clang, or -foffload-options=-march for GCC",
    "cuda": "--offload-arch for clang, or -gencode for nvcc",
    "hip": "--offload-arch",
}


def format_target_suggestions(patterns: Iterable[str]) -> str:
    """Return a message suffix with the nearest known name for each unknown one of `patterns`.

    An unknown name is not an error, because the device may be newer than this release.
    """
    return "".join(
        f" (unknown target '{pattern}'; did you mean '{nearest}'?)"
        for pattern in patterns
        if (nearest := find_nearest_target(pattern))
    )


def format_target_options(codes: Iterable[Code]) -> str:
    """Return the compiler options that select targets in the offload models of `codes`."""
    options = {_TARGET_OPTIONS[code.kind] for code in codes if code.kind in _TARGET_OPTIONS}
    return " and ".join(sorted(options)) or "the list of targets"
