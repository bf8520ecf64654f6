"""Explains why an image that its target cannot run is omitted."""

from array import array
from collections.abc import Callable, Iterable

from pruner.errors import CommandFailedError
from pruner.formats.device.module import ModuleSummary, get_aspect_names
from pruner.sycl.nodes import SplitImage
from pruner.targets import sub_groups

_REQUIREMENTS = "SYCL/device requirements"


def explain_requirements(image: SplitImage) -> dict[str, str]:
    """Return a cause for each kernel of `image`, from its device requirements."""
    required = image.read_properties([_REQUIREMENTS]).get(_REQUIREMENTS, {})

    def read_numbers(name: str) -> list[int]:
        value = required.get(name, b"")
        # A byte array starts with its length.
        return [value] if isinstance(value, int) else list(array("I", value[8:]))

    sizes = (f"sub-group size {size}" for size in read_numbers("reqd_sub_group_size"))
    features = [*get_aspect_names(read_numbers("aspects")), *sizes] or ["a feature"]
    qualifier = (
        "which the target lacks" if len(features) == 1 else "not all of which the target has"
    )
    return dict.fromkeys(
        image.read_entries(), f"is in an image that needs {' and '.join(features)}, {qualifier}"
    )


def explain_sub_group_sizes(
    image: SplitImage, modules: Iterable[ModuleSummary], find_unit: Callable[[str], str]
) -> dict[str, str]:
    """Return a cause for each kernel of `image` whose sub-group size the CPU lacks.

    Raise CommandFailedError if the image also contains supported kernels.
    """
    entries = set(image.read_entries())
    sizes = {
        kernel.symbol: kernel.sub_group_size
        for module in modules
        for kernel in module.kernels
        if kernel.symbol in entries
        and sub_groups.is_size_unsupported(sub_groups.CPU_TARGET, kernel.sub_group_size)
    }
    if sizes and (other_count := len(entries) - len(sizes)):
        kernel, size = next(iter(sizes.items()))
        message = sub_groups.format_size_mismatch(
            kernel, size, sub_groups.CPU_TARGET, target_label="the CPU"
        )
        raise CommandFailedError(
            f"{find_unit(kernel)}: {message}. It shares an image with {other_count} more; "
            "-fsycl-device-code-split=per_kernel gives it one that can be left out"
        )
    supported_sizes = ", ".join(map(str, sub_groups.get_supported_sizes(sub_groups.CPU_TARGET)))
    return {
        name: f"needs sub-group size {size}; the CPU has {supported_sizes}"
        for name, size in sizes.items()
    }
