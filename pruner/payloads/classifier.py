"""Classifies a payload by whether the device link needs it.

A payload is empty only if it defines no function, variable, alias or ifunc and holds no assembly.
Kernels are not the criterion: another unit may need a `SYCL_EXTERNAL` function, a `device_global`
or a virtual function from a unit that has none.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pruner.formats.device import registry
from pruner.formats.device.module import ModuleSummary
from pruner.formats.host import descriptor, elf
from pruner.formats.region import FormatError, Region
from pruner.payloads.image_roles import ImageInterface, classify_images


class Classification(NamedTuple):
    state: Literal["needed", "empty", "unknown"]
    reason: str


NO_PAYLOAD = Classification("empty", "no payload for this target")


def read_module(data: Region) -> ModuleSummary:
    """Return the symbols of the payload `data`, which must be IR or empty."""
    code_class = registry.detect_format(data)
    if (code_class.is_ir or not data) and (module := code_class(data).read_module()):
        return module
    raise FormatError("neither bitcode nor SPIR-V")


def classify_module(module: ModuleSummary | FormatError) -> Classification:
    if isinstance(module, FormatError):
        return Classification("unknown", str(module))
    if module.defined_symbols:
        return classify_defined_symbols(
            [kernel.symbol for kernel in module.kernels] or module.defined_symbols
        )
    if module.has_assembly:
        return Classification("needed", "holds assembly")
    return Classification("empty", "defines nothing for the device")


def classify_aot_object(data: Region) -> Classification:
    """Classify `data`, a host object of compiled images."""
    try:
        images = list(descriptor.read_images(elf.ElfFile(data)))
    except FormatError as error:
        return classify_module(error)
    if not images and not re.search(descriptor.TARGET_NAME_PATTERN, data.get_view()):
        return Classification("empty", "it holds no finished image")
    if images and set(
        classify_images([ImageInterface(image.entry_names, image.properties) for image in images])
    ) == {"empty"}:
        return Classification("empty", "its finished images are empty")
    return Classification("needed", "holds finished images")


def classify_defined_symbols(names: Sequence[str]) -> Classification:
    suffix = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return Classification("needed", f"defines {names[0]}{suffix}")
