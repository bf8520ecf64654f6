"""Determines from the host code of a linked file which SYCL kernels it can launch.

The runtime looks up a kernel by its name, which the compiler emits in the host code as one string.
So a kernel is live only if that string is present, or if the code calls an API that enumerates
kernels.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator

from pruner.formats.containers import bundle
from pruner.formats.host import dynamic, elf
from pruner.formats.region import Region

KERNEL_NAME_PREFIX = "_ZTS"
"""The prefix of each kernel that is named by a type. No other kernel is classified as dead."""
SYCL_HEADER_KERNEL_PREFIX = "_ZTSN4sycl"
"""The prefix of names that the SYCL headers derive from a user's. g++ may emit them in
fragments."""
RUNTIME_SYMBOL_PATTERN = re.compile(rb"_ZNK?4sycl3_V1|__sycl_register_lib")

_HUGE_DEVICE_CODE_SECTION = "OFFLOAD_DEVICE_CODE"
_KERNEL_NAME = re.compile(rb"_ZTS[^\0]*")
_MIN_ALIGNED_NAME_LENGTH = 16
"""The offload wrapper aligns names of this length, so a linker does not merge them with the
host's."""

# Substrings of mangled names in libsycl.
_BUNDLE_CLASS = r"6detail19kernel_bundle_plain\d+"
_GET_KERNEL_IDS_SYMBOL = "4sycl3_V114get_kernel_ids"
_BUNDLE_FACTORY_SYMBOL = re.compile(
    "6detail22get_kernel_bundle_impl|4sycl3_V16kernel17get_kernel_bundle"
)
# APIs that expose the other contents of a bundle's images, directly or through a native handle.
_BUNDLE_INSPECTION_PATTERNS = {
    "kernel_bundle::get_kernel_ids": rf"{_BUNDLE_CLASS}get_kernel_ids",
    "ext_oneapi_get_kernel": rf"{_BUNDLE_CLASS}ext_oneapi_get_(raw_)?kernel",
    "ext_oneapi_has_kernel": rf"{_BUNDLE_CLASS}ext_oneapi_has_kernel",
    "kernel_bundle::begin": rf"{_BUNDLE_CLASS}(begin|end)E",
    "kernel_bundle::empty": rf"{_BUNDLE_CLASS}emptyE",
    "a query for specialization constants": rf"{_BUNDLE_CLASS}(has|contains|native)_specialization",
    "has_kernel_bundle": r"6detail22has_kernel_bundle_impl(?!.*kernel_id)",
    "get_kernel_bundle with a selector": r"6detail22get_kernel_bundle_impl.*function",
    "kernel::get": r"4sycl3_V16kernel3getE",
    "get_native on a kernel": r"4sycl3_V16kernel\d+getNative",
}


def can_create_kernel_bundle(imports: Collection[str]) -> bool:
    """Return True if code with `imports` can create a bundle of the process's images."""
    return any(map(_BUNDLE_FACTORY_SYMBOL.search, imports))


def find_kernel_enumeration_api(imports: Collection[str], has_bundle: bool = True) -> str | None:
    """Return a function among `imports` that reaches kernels without their names."""
    import_text = "\n".join(imports)
    if _GET_KERNEL_IDS_SYMBOL in import_text:
        return "get_kernel_ids"
    patterns = _BUNDLE_INSPECTION_PATTERNS.items() if has_bundle else ()
    return next(
        (function for function, pattern in patterns if re.search(pattern, import_text)), None
    )


def select_host_sections(file: elf.ElfFile) -> Iterator[elf.Section]:
    """Yield the loaded sections of `file` that hold host code or data.

    Symbol tables, `.tgtsym`, debug information and images are excluded: they name dead kernels too.
    """
    for section in file.get_sections():
        is_loaded = section.sh_flags & elf.SHF_ALLOC and section.sh_type != elf.SHT_STRTAB
        if is_loaded and not section.name.startswith(
            (bundle.SECTION_PREFIX, _HUGE_DEVICE_CODE_SECTION)
        ):
            yield section


def find_kernel_names(data: Region) -> Iterator[str]:
    """Yield every string in `data` that starts with `KERNEL_NAME_PREFIX`."""
    for match in _KERNEL_NAME.finditer(data.get_view()):
        # A linker may store one string as the tail of another.
        text, start = os.fsdecode(match[0]), 0
        while start >= 0:
            yield text[start:]
            start = text.find(KERNEL_NAME_PREFIX, start + 1)


def find_unreferenced_kernels(file: elf.ElfFile, kernels: Collection[str]) -> frozenset[str]:
    """Return the `kernels` whose names occur in `file` only in the entry tables of its images.

    This is a lower bound on the dead kernels, since the file still has its unreachable code.
    """
    if not kernels or find_kernel_enumeration_api(
        dynamic.find_imports(file, RUNTIME_SYMBOL_PATTERN)
    ):
        return frozenset()
    name_counts = Counter(
        name for section in select_host_sections(file) for name in find_kernel_names(section.data)
    )
    candidates = {
        name for name in kernels if name in name_counts and len(name) >= _MIN_ALIGNED_NAME_LENGTH
    }
    unreferenced_kernels = frozenset(
        name
        for name in candidates
        if name_counts[name] == 1 and not name.startswith(SYCL_HEADER_KERNEL_PREFIX)
    )
    # If no name occurs twice, the linker may have merged the strings despite their alignment.
    return (
        unreferenced_kernels if any(name_counts[name] > 1 for name in candidates) else frozenset()
    )
