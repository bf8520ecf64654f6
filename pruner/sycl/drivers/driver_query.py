"""Queries the driver's job list for a SYCL link, with stub inputs, and caches the result."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator

from pruner.engine.context import Context
from pruner.errors import DriverRejectedError, FallbackError
from pruner.formats.containers import bundle
from pruner.formats.host import archive
from pruner.invocation import options
from pruner.sycl.drivers import icpx_2024
from pruner.sycl.link import placeholders
from pruner.sycl.link.inputs.candidates import BundleIds
from pruner.sycl.link.placeholders import LinkCommand
from pruner.toolchain import job_list as job_lists
from pruner.toolchain import query_cache
from pruner.toolchain.job_list import JobList

_SEARCH_VARIABLES = ("PATH", "COMPILER_PATH", "CUDA_PATH", "ROCM_PATH", "HIP_DEVICE_LIB_PATH")
_PLACEHOLDER_DIAGNOSTIC = (
    rf"(?m)^.*({placeholders.INPUT_PLACEHOLDER_PREFIX}"
    rf"|{placeholders.DIRECTORY_PLACEHOLDER_PREFIX}).*\n?"
)


def query_job_list(
    command: LinkCommand, bundle_ids: BundleIds, context: Context, while_waiting: Callable[[], None]
) -> JobList:
    """Return the jobs for `command` with inputs that contain `bundle_ids`.

    Call `while_waiting` while the driver runs, which it does only on a cache miss.
    """
    query = ["job list", command.driver_path, command.args, command.library_path, bundle_ids]
    # The jobs for a source contain a random prefix that no two compiles may share.
    is_cacheable = not command.sources
    cached = query_cache.load_query_result(context.cache, query, JobList) if is_cacheable else None
    if cached and cached.config_args == job_lists.read_config_args(cached.banner):
        return cached
    start_time_ns = time.time_ns()
    output = run_driver(command, bundle_ids, context, while_waiting)
    is_verbose = "-v" in command.option_names
    job_list = parse_job_list(output, job_lists.read_config_args(output), is_verbose)
    if is_cacheable:
        paths = _list_dependencies(command, job_list)
        query_cache.store_query_result(context.cache, query, job_list, paths, start_time_ns)
    return job_list


def run_driver(
    command: LinkCommand, bundle_ids: BundleIds, context: Context, while_waiting: Callable[[], None]
) -> str:
    """Write the stub inputs for `bundle_ids`, and return the output of `command` with `-###`."""
    stubs = {} if command.is_compile else _make_stub_inputs(bundle_ids)
    inline_stubs = (arg for arg in command.args if arg.startswith(placeholders.STUB_OBJECT_PREFIX))
    for path, content in (stubs | dict.fromkeys(inline_stubs, _make_stub_object(()))).items():
        context.workspace.write_file(path, content)
    argv = [command.driver_path, *stubs, *command.args]
    environment = {"LIBRARY_PATH": command.library_path} if command.library_path else None
    try:
        return job_lists.run_driver(argv, context, environment, while_waiting)
    except DriverRejectedError as error:
        if str(error).startswith(job_lists.MISSING_INPUT_ERROR):
            raise
        # The stub inputs may have caused the error, so the stock command could succeed.
        raise FallbackError("driver-refused", str(error)) from None


def parse_job_list(output: str, config_args: list[str], is_verbose: bool = False) -> JobList:
    """Parse the `output` of `run_driver`, and remove the diagnostics about placeholders."""
    job_list = job_lists.parse_job_list(output, config_args, is_verbose)
    if any("\n" in arg for job in job_list.jobs for arg in job):
        raise FallbackError("unsupported-option", "an argument contains a line break")
    return job_list._replace(
        jobs=[list(map(icpx_2024.resolve_libspirv_path, job)) for job in job_list.jobs],
        diagnostics=re.sub(_PLACEHOLDER_DIAGNOSTIC, "", job_list.diagnostics),
    )


def _make_stub_object(bundle_ids: Iterable[str]) -> bytes:
    entries = dict.fromkeys(["host-x86_64-unknown-linux-gnu", *bundle_ids], b"\0")
    return bundle.serialize_bundle(entries)


def _make_stub_inputs(bundle_ids: BundleIds) -> dict[str, bytes]:
    """Return the content of each stub input that precedes the user's arguments, by path."""
    object_ids, archive_ids = bundle_ids
    stubs = {
        placeholders.get_stub_object_path(0): _make_stub_object(object_ids),
        placeholders.RDC_PROBE_OBJECT: _make_stub_object(()),
    }
    if archive_ids:
        member = _make_stub_object(archive_ids)
        stubs[placeholders.STUB_ARCHIVE] = archive.serialize_archive([member])
    return stubs


def _list_dependencies(command: LinkCommand, job_list: JobList) -> Iterator[str]:
    """Yield the files and directories whose modification invalidates the cached `job_list`."""
    yield from (command.driver_path, os.path.dirname(os.path.realpath(command.driver_path)))
    for name in filter(os.environ.get, _SEARCH_VARIABLES):
        yield from (directory or "." for directory in os.environ[name].split(":"))
    for directory in re.findall("^InstalledDir: (.*)", job_list.banner, re.M):
        yield from (directory, f"{directory}/clang")
    yield from query_cache.find_toolchain_paths(job_list.jobs)
    for option in options.parse_options([*job_list.config_args, *command.args]):
        if option.value and option.name not in ("-o", "-l", "-L", "-Wl,", "-Xlinker", "-T"):
            yield option.value
        if option.value and option.name == "-B" and not os.path.isdir(option.value):
            yield os.path.dirname(option.value) or "."
