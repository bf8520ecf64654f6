"""Finds the linkers that an offload link would run, from the driver's job list (`-###`)."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pruner.engine.context import Context
from pruner.errors import FallbackError, PassThroughError
from pruner.invocation import classification, output_paths
from pruner.invocation.classification import Invocation
from pruner.toolchain import detection, linker_arguments, tools
from pruner.toolchain.job_list import query_job_list

_LTO_OPTIONS = ("-fopenmp", "-fopenmp-targets", "-foffload-lto", "--hip-link")
_UNSUPPORTED_OPTIONS = ("-", "-working-directory", "--driver-mode=cl", "--rsp-quoting=windows")
_PROGRAM_DIRECTORY_OPTION = re.compile(r"--device-compiler=([\w.-]+=)?(-B|--prefix).*")
_ARCHITECTURE_OPTION = re.compile(r" (?:--?plugin-opt=mcpu=|--?arch )((?:gfx|sm_)\S+)")


class OffloadLinkInfo(NamedTuple):
    driver_path: str
    output: str
    programs: dict[str, str]
    """The program that the driver would start, by the name of the shim that replaces it."""
    device_linkers: dict[str, str]
    """The same for device links, which the linker wrapper starts through a second driver."""
    can_defer: list[bool]
    """For each device link of HIP's legacy driver, which runs them in sequence: True if the driver
    starts the next device link before it reads this one's output."""
    host_link: list[str]
    """The last job, which is the host linker or the linker wrapper."""
    unbundled_objects: list[str]
    """The objects that HIP's legacy driver replaces with temporary files for the host linker."""
    early_side_effect: str
    """How the driver writes the user's files before its device links, or an empty string."""


def query_link_info(
    invocation: Invocation, context: Context, while_waiting: Callable[[], object] = lambda: None
) -> OffloadLinkInfo:
    """Run `invocation` with `-###`, and call `while_waiting` in the meantime.

    Raise FallbackError for an unsupported link, and PassThroughError if it has no device link.
    """
    _validate_options(invocation)
    driver_path = invocation.driver_path or invocation.driver_name
    argv = [driver_path, *redirect_outputs(invocation.args, context)]
    job_list = query_job_list(argv, context, while_waiting=while_waiting)
    if job_list.toolchain.vendor == "intel":
        if invocation.has_option("-fopenmp-targets"):
            raise FallbackError("unsupported-option", "-fopenmp-targets with Intel's compiler")
        raise PassThroughError
    jobs = job_list.jobs
    if wrapper_command := job_list.linker_wrapper_command:
        _validate_toolchain(job_list.toolchain, invocation)
        device_linkers = _find_device_linkers(wrapper_command)
        programs = {**device_linkers, tools.LINKER_WRAPPER: wrapper_command[0]}
        host_linkers = linker_arguments.get_option_values(wrapper_command, "linker-path")
        if host_linkers and host_linkers[-1].endswith(tools.LD_LLD):
            programs[tools.LD_LLD] = host_linkers[-1]
    elif hip_link := next(filter(_is_legacy_hip_link, jobs), None):
        programs = device_linkers = {tools.LLD: hip_link[0]}
    else:
        raise PassThroughError
    early_side_effect = ""
    if any("-cc1" in job or "-fc1" in job for job in jobs):
        early_side_effect = "its sources are compiled"
    elif invocation.has_option("-save-temps", "--save-temps"):
        early_side_effect = "its temporary files are saved"
    return OffloadLinkInfo(
        driver_path,
        output_paths.find_output(invocation.options) or output_paths.DEFAULT_OUTPUT,
        programs,
        device_linkers,
        can_defer=_find_deferrable_links(jobs),
        host_link=jobs[-1],
        unbundled_objects=_list_unbundled_objects(jobs),
        early_side_effect=early_side_effect,
    )


def redirect_outputs(args: list[str], context: Context) -> list[str]:
    """Return the driver's `args` with every output, including the default, in the workspace."""
    output = context.workspace.allocate_path(".out")
    return ["-o", output, *output_paths.redirect_outputs(args, output)]


def find_architecture(args: Sequence[str]) -> str:
    """Return the GPU architecture in a linker's `args`, or an empty string for a host link."""
    return "".join(_ARCHITECTURE_OPTION.findall(" ".join(["", *args]))[-1:])


def _validate_options(invocation: Invocation) -> None:
    for option in invocation.options:
        arg = option.args[0]
        # A response file that was not expanded is a pipe, which the dry run would drain.
        is_pipe = arg.startswith("@") and os.path.exists(arg[1:])
        if is_pipe or option.name in _UNSUPPORTED_OPTIONS or arg in _UNSUPPORTED_OPTIONS:
            raise FallbackError("unsupported-option", arg)


def _validate_toolchain(toolchain: detection.Toolchain, invocation: Invocation) -> None:
    """Raise FallbackError if the linker wrapper would run LTO itself, which no shim intercepts."""
    is_supported = toolchain.capabilities.runs_lto_in_device_linkers
    if not is_supported and invocation.has_option(*_LTO_OPTIONS):
        raise FallbackError(
            "unknown-job",
            f"clang {toolchain.version[0]} generates device code inside {tools.LINKER_WRAPPER}; "
            f"pruner needs clang {detection.MIN_CLANG_WITH_LTO_IN_LINKERS} or later for this link",
        )


def _find_device_linkers(wrapper_command: list[str]) -> dict[str, str]:
    """Return each device linker's path by name, searched as by the clang next to the wrapper."""
    if arg := next(filter(_PROGRAM_DIRECTORY_OPTION.fullmatch, wrapper_command), None):
        raise FallbackError("unsupported-option", arg)
    clang = os.path.join(os.path.dirname(os.path.realpath(wrapper_command[0])), "clang")
    directories = [
        *filter(None, os.environ.get("COMPILER_PATH", "").split(":")),
        os.path.dirname(os.path.realpath(clang)),
        *os.get_exec_path(),
    ]
    linkers: dict[str, str] = {}
    for name in (tools.LD_LLD, tools.NVLINK_WRAPPER):
        for directory in directories:
            for path in classification.find_programs(os.path.join(directory or ".", name)):
                linkers.setdefault(name, path)
    return linkers


def _find_deferrable_links(jobs: list[list[str]]) -> list[bool]:
    """Return `OffloadLinkInfo.can_defer` for `jobs`."""
    can_defer: list[bool] = []
    unread_outputs: list[str] = []
    for job in jobs:
        if any(arg.endswith(tuple(unread_outputs)) for arg in job):
            unread_outputs.clear()
        if _is_legacy_hip_link(job):
            if unread_outputs:
                can_defer[-1] = True
            can_defer.append(False)
            unread_outputs.append(job[job.index("-o") + 1])
    return can_defer


def _list_unbundled_objects(jobs: list[list[str]]) -> list[str]:
    bundler_jobs = (job for job in jobs if os.path.basename(job[0]) == tools.OFFLOAD_BUNDLER)
    args = (arg for job in bundler_jobs if "-unbundle" in job and "-type=o" in job for arg in job)
    paths = (arg.removeprefix("-input=") for arg in args if arg.startswith("-input="))
    return list(dict.fromkeys(paths))


def _is_legacy_hip_link(job: list[str]) -> bool:
    return os.path.basename(job[0]) == tools.LLD and bool(find_architecture(job))
