"""Workarounds for icpx 2024.2.1.

Each is selected by the shape of the job list and not by a version, so that it also applies to the
open-source DPC++ builds of that time.
"""

import os

from pruner.sycl.drivers.model import UnbundledInput


def resolve_libspirv_path(arg: str) -> str:
    """Return the existing libspirv file if `arg` names a missing one, and otherwise `arg`.

    Under `-###`, the driver prints the first search location without checking that it exists.
    """
    prefix, separator, name = arg.rpartition("/lib/clc/")
    if not separator or os.path.exists(arg):
        return arg
    candidates = (
        f"{prefix}{'/..' * depth}/{directory}/clc/{name}"
        for depth in range(3)
        for directory in ("lib", "share")
    )
    return next(filter(os.path.exists, candidates), arg)


def is_device_library(path: str) -> bool:
    """Return True for a device library, which this driver unbundles like a user's fat object."""
    return os.path.basename(path).startswith("libsycl-")


def has_broken_archive_jobs(placeholder: UnbundledInput) -> bool:
    """Return True if the jobs for the archive at `placeholder` fail or omit its kernels.

    That applies to GPU archives with `-fno-sycl-rdc`. The jobs for objects link their members.
    """
    return placeholder.form == "packed archive"
