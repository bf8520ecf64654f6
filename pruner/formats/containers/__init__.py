"""The containers that hold device code for one or more targets."""

CONTAINER_SECTIONS = (
    ".llvm.offloading",
    ".sycl_fatbin",
    ".hip_fatbin",
    ".nv_fatbin",
    "__nv_relfatbin",
)
"""The sections of a host file that hold a sequence of containers."""
