"""Look up the sub-group sizes that each target supports."""

from pruner.targets import target_names

CPU_TARGET = "spir64_x86_64"
_CPU_SIZES = (4, 8, 16, 32, 64)


def get_supported_sizes(target: str) -> tuple[int, ...]:
    """Return the sizes of `target`; empty if the device is selected at run time (`spir64`)."""
    return (
        _CPU_SIZES
        if target_names.get_base_target(target) == CPU_TARGET
        else target_names.get_gpu_sub_group_sizes(target)
    )


def is_size_unsupported(target: str, size: int | None) -> bool:
    sizes = get_supported_sizes(target)
    return bool(sizes) and size is not None and size not in sizes


def format_size_mismatch(symbol: str, size: int | None, target: str, target_label: str) -> str:
    """Return the message that `target`, shown as `target_label`, lacks the kernel's `size`."""
    from pruner.util.kernel_names import format_kernel_label  # Most links never get here.

    sizes = ", ".join(map(str, get_supported_sizes(target)))
    label = format_kernel_label(symbol)
    return f"kernel {label} needs sub-group size {size}; {target_label} has {sizes}"
