"""Finds the device code of GCC's OpenMP and OpenACC offloading.

An object has GIMPLE in `.gnu.offload_lto_*` sections, for which only the link selects a target.
A linked file has its images in data sections: PTX modules as strings, and AMD code as ELF files.
"""

import re
from collections.abc import Iterator

from pruner.formats.device import device_elf
from pruner.formats.host import elf
from pruner.formats.region import Region
from pruner.payloads.containers import OffloadEntry
from pruner.targets.target_names import normalize_target

_DATA_SECTIONS = (".rodata", ".data", ".lrodata", ".ldata")
_PTX_MODULE = re.compile(rb"\.version\s++\d++\.\d++\s++\.target\s++sm_(\d{2,3})[^\0]*+")
_AMD_ELF_HEADER = re.compile(rb"\x7fELF\x02\x01\x01\x40.{10}\xe0\0", re.S)


def read_payloads(file: elf.ObjectFile) -> Iterator[OffloadEntry]:
    """Yield the GIMPLE of `file` as one payload, if it has any."""
    if sections := file.get_sections(".gnu.offload_lto_"):
        data = Region(b"".join(section.data.get_view() for section in sections))
        yield OffloadEntry("openmp", "unknown", data, len(data))


def read_images(file: elf.ObjectFile) -> Iterator[OffloadEntry]:
    """Yield the AMD images of `file`, and all its PTX modules as one image."""
    modules: list[re.Match[bytes]] = []
    for section in (section for name in _DATA_SECTIONS for section in file.get_sections(name)):
        modules += _PTX_MODULE.finditer(section.data.get_view())
        for header in _AMD_ELF_HEADER.finditer(section.data.get_view()):
            image = elf.ElfFile(section.data.get_suffix(header.start(), "AMD image"))
            data = image.data.get_prefix(image.get_file_size())
            target = normalize_target(device_elf.read_amd_target(image))
            yield OffloadEntry("openmp", target, data, len(data))
    if modules:
        # The driver links the modules. Those of GCC's libraries may be for an older architecture.
        arch = f"sm_{max(int(module[1]) for module in modules)}"
        data = Region(b"\n".join(module[0] for module in modules))
        yield OffloadEntry("openmp", normalize_target("nvptx64", arch), data, len(data))
