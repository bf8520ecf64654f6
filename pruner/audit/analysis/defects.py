"""Finds, for `pruner check`, the GPU family, invalid kernels and undefined variables of code."""

import re

from pruner.audit.model import Code, InvalidKernel
from pruner.formats.device.readers.elf import ElfCode
from pruner.formats.device.registry import open_code
from pruner.formats.region import Region
from pruner.payloads.containers import OffloadEntry, split_image
from pruner.targets import intel_gpus
from pruner.targets.target_names import INTEL_GPU, normalize_target

# The GPU drivers define some variables, which have reserved names.
_RESERVED_NAME = re.compile(r"(_Z[A-Z]*\d+)?__")


def add_defects(code: Code, data: Region, is_loaded_by_family: bool = False) -> Code:
    """Return `code` with the defects and the family target of its decompressed `data`.

    `is_loaded_by_family` means that the GPU driver tries the code on any Intel GPU. The driver then
    loads a single binary on every GPU of its family. It selects the members of a fat binary by
    name, so those have no family target.
    """
    invalid_kernels: list[InvalidKernel] = []
    variables: list[str] = []
    image = OffloadEntry(code.kind, code.target, data, len(data))
    # The new offload driver nests a fat binary in another container.
    for entry in (inner for outer in split_image(image) for inner in split_image(outer)):
        binary = open_code(entry.data)
        invalid_kernels += (
            InvalidKernel(entry.target, *mark) for mark in binary.find_invalid_kernels()
        )
        if (code.kind, code.stage) == ("sycl", "image"):
            variables += binary.find_undefined_variables()
    return code._replace(
        invalid_kernels=tuple(invalid_kernels),
        undefined_variables=tuple(
            name for name in dict.fromkeys(variables) if not _RESERVED_NAME.match(name)
        ),
        family_target=_read_family_target(data) if is_loaded_by_family else "",
    )


def _read_family_target(data: Region) -> str:
    binary = open_code(data)
    if not (isinstance(binary, ElfCode) and binary.is_intel_gpu):
        return ""
    family = intel_gpus.read_device_family(binary.file)
    return normalize_target(INTEL_GPU, family) if family else ""
