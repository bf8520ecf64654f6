"""The kernels and symbols that a module of device code defines, in any format."""

from collections.abc import Iterable
from typing import NamedTuple

_ASPECT_NAMES = {
    1: "cpu",
    2: "gpu",
    3: "accelerator",
    5: "fp16",
    6: "fp64",
    9: "image",
    28: "atomic64",
}


class Kernel(NamedTuple):
    symbol: str
    sub_group_size: int | None = None
    """The size that the kernel requires, if it requires one."""
    aspects: tuple[str, ...] = ()
    """The optional device features that it uses."""
    barrier_sequences: int | None = None
    """Counted only on request, and only for SPIR code that holds a barrier."""


class ModuleSummary(NamedTuple):
    kernels: tuple[Kernel, ...]
    defined_symbols: tuple[str, ...]
    """Every function, variable, alias and ifunc with a definition; the kernels too."""
    has_assembly: bool = False
    metadata_digest: str = ""
    """If nothing is defined: a digest of the flags and metadata that the module still carries."""


def get_aspect_names(aspect_ids: Iterable[int]) -> tuple[str, ...]:
    """Return the names of `aspect_ids`, which are values of `sycl::aspect`."""
    return tuple(
        _ASPECT_NAMES.get(aspect_id, f"aspect {aspect_id}") for aspect_id in sorted(set(aspect_ids))
    )
