"""Finds the kernels that were compiled into a linked file and are in none of its images."""

from collections.abc import Sequence

from pruner.audit.model import Code
from pruner.formats.containers import kpack
from pruner.formats.host import elf, registration
from pruner.payloads import units


def find_lost_kernels(file: elf.ObjectFile, codes: Sequence[Code]) -> list[str]:
    """Return the kernels that `file` registers or lists in `.tgtsym`, and that `codes` lack.

    The linker keeps `.tgtsym` even when it discards the payloads.
    """
    image_kernels = {kernel.symbol for code in codes for kernel in code.kernels}
    names = [
        name
        for bundle_id, names in units.read_target_symbols(file).items()
        for name in names
        if bundle_id.startswith("sycl-") and name.startswith(units.KERNEL_NAME_PREFIXES)
    ]
    # A registered kernel may be in an image that is opaque, or in a `.kpack` file.
    if not any(map(_is_opaque, codes)) and not file.get_sections(kpack.REFERENCE_SECTION):
        names += registration.read_entry_kernels(file)
        if any(code.kind in ("cuda", "hip") for code in codes):
            names += registration.read_call_kernels(file, image_kernels)
    return [name for name in dict.fromkeys(names) if name not in image_kernels]


def _is_opaque(code: Code) -> bool:
    """Return True if `code` may hold unlisted kernels. Intel's OpenMP nests SPIR-V in ELF notes."""
    has_nested_code = code.kind != "sycl" and code.target.startswith(("spir", "unknown"))
    return has_nested_code or code.state == "unknown"
