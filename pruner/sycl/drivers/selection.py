"""Selects the offload driver that printed a job list."""

from pruner.sycl.drivers.legacy_driver import LegacyDriver
from pruner.sycl.drivers.model import OffloadDriver
from pruner.toolchain.job_list import JobList


def get_offload_driver(job_list: JobList) -> OffloadDriver:
    """Return the new driver if `job_list` runs `clang-linker-wrapper`, else the legacy driver."""
    if not job_list.linker_wrapper_command:
        return LegacyDriver()
    from pruner.sycl.drivers.new_driver import NewDriver

    return NewDriver()
