"""Runs `clang-linker-wrapper --dry-run` on stub inputs, and caches the commands that it prints."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from itertools import groupby

from pruner.engine.context import Context
from pruner.errors import FallbackError
from pruner.formats.containers import offload_binary
from pruner.formats.host import archive
from pruner.invocation import classification
from pruner.sycl.drivers import linker_wrapper_output
from pruner.sycl.drivers.linker_wrapper_graph import LinkerWrapperJobs
from pruner.sycl.link.inputs.model import CandidatePayload
from pruner.sycl.link.placeholders import RDC_PROBE_OBJECT, STUB_INPUTS
from pruner.toolchain import query_cache
from pruner.util.files import WORKSPACE
from pruner.util.processes import Subprocess

_STUB_INPUTS_MARKER = "--pruner-stub-inputs"
_PLACEHOLDER_PREFIX = "--pruner-hidden-"
_OUTPUT = f"{WORKSPACE}/output"
# The linker wrapper itself splits the value of these options at spaces.
_LIST_OPTIONS = (
    r"--?(sycl-[\w-]*options|llvm-spirv-options|[cg]pu-tool-arg|device-(compiler|linker))"
)
_UNSUPPORTED_OPTIONS = (
    r"--?(sycl-(embed-ir|thin-lto|dump-device-code)|save-temps|wrapper-time|embed-bitcode)"
)


def query_linker_wrapper_jobs(
    wrapper_argv: list[str], candidates: Sequence[CandidatePayload], context: Context
) -> LinkerWrapperJobs:
    """Return the commands that `wrapper_argv` runs for the payloads in `candidates`."""
    for arg in filter(re.compile(_UNSUPPORTED_OPTIONS).match, wrapper_argv):
        raise FallbackError("unsupported-option", arg)
    if " " in wrapper_argv[0]:
        raise FallbackError(
            "unsupported-option", f"the new driver's path contains a space: {wrapper_argv[0]}"
        )
    real_argv = [arg for arg in wrapper_argv if not arg.startswith(STUB_INPUTS)]
    # Even a dry run may write its output, and it would search for libraries and compiled sources.
    inputs = (arg for arg in real_argv if re.match(rf"{WORKSPACE}|-l|--library(=|$)", arg))
    placeholders = {arg: f"{_PLACEHOLDER_PREFIX}{index}" for index, arg in enumerate(inputs)}
    argv = [
        placeholders.get(arg) or _substitute_spaces(arg)
        for arg in real_argv
        if arg != "--wrapper-verbose"
    ]
    argv[argv.index("-o") + 1] = _OUTPUT
    real_args = {placeholder: arg for arg, placeholder in placeholders.items()}
    real_args[_OUTPUT] = real_argv[real_argv.index("-o") + 1]
    # Only the selection of archive members depends on the content of the payloads.
    needs_content = any(candidate.archive_index is not None for candidate in candidates)
    signatures = [
        (device_input.header, archive_index, needs_content and device_input.artifact.digest)
        for device_input, archive_index in candidates
    ]
    query = ["dry run", argv, repr(signatures)]
    result = query_cache.load_query_result(context.cache, query, LinkerWrapperJobs)
    if result is None:
        start_time_ns = time.time_ns()
        result = _run_dry_run(argv, candidates, needs_content, context)
        paths = [*os.get_exec_path(), *query_cache.find_toolchain_paths([argv, *result.commands])]
        query_cache.store_query_result(context.cache, query, result, paths, start_time_ns)
    commands = [[real_args.get(arg, arg) for arg in command] for command in result.commands]
    return result._replace(commands=commands)


def _substitute_spaces(arg: str) -> str:
    is_list = re.match(_LIST_OPTIONS, arg)
    return arg if is_list else arg.replace(" ", linker_wrapper_output.SPACE_SUBSTITUTE)


def _run_dry_run(
    argv: list[str], candidates: Sequence[CandidatePayload], needs_content: bool, context: Context
) -> LinkerWrapperJobs:
    tool, *args = map(context.workspace.resolve_paths, argv)
    empty_link = _start_empty_link(tool, args, candidates, context)
    stubs = _write_stub_inputs(candidates, needs_content, context)
    output = _wait_for_stderr(context.start_process([tool, "--dry-run", *args, *stubs]), context)
    commands, diagnostics = linker_wrapper_output.parse_commands(output, argv)
    if not commands or _OUTPUT not in commands[-1]:
        raise FallbackError("unknown-job", "no command of the linker wrapper writes the output")
    if _STUB_INPUTS_MARKER in commands[-1]:
        commands[-1][commands[-1].index(_STUB_INPUTS_MARKER) :] = [RDC_PROBE_OBJECT]
    verbose_output = _wait_for_stderr(empty_link, context) if empty_link else ""
    options = linker_wrapper_output.parse_image_options(verbose_output)
    return LinkerWrapperJobs(commands, options, diagnostics)


def _wait_for_stderr(process: Subprocess, context: Context) -> str:
    """Return the stderr of `process` with normalized paths. Raise FallbackError if it fails."""
    result = context.loop.run_until_complete(process.result_future)
    stderr = context.workspace.normalize_paths(result.output.stderr)
    if result.exit_status:
        errors = re.findall("error: (.*)", stderr) or [f"status {result.exit_status}"]
        raise FallbackError("driver-refused", errors[0])
    return stderr


def _start_empty_link(
    tool: str, args: list[str], candidates: Sequence[CandidatePayload], context: Context
) -> Subprocess | None:
    """Start a verbose link of one empty payload for each header in `candidates`, if there is any.

    A dry run does not print the options that are stored in the images, and releases derive them
    differently. So this link really runs, except for the host linker.
    """
    first_indexes: dict[tuple[bytes, int], int] = {}
    for index, candidate in enumerate(candidates):
        first_indexes.setdefault(candidate.device_input.header, index)
    if not first_indexes:
        return None
    directory = context.workspace.allocate_path("")
    os.mkdir(directory)
    paths = [
        context.workspace.write_file(
            f"{directory}/u{index}.o", offload_binary.replace_image(*header, b"")
        )
        for header, index in first_indexes.items()
    ]
    # One device library is enough, and no host input is needed.
    args = [re.sub(r"(?<=sycl-device-libraries=)([^,]*).*", r"\1", arg) for arg in args]
    linker_option = f"--linker-path={classification.resolve_program('true')}"
    return context.start_process([tool, "--wrapper-verbose", *args, linker_option, *paths])


def _write_stub_inputs(
    candidates: Sequence[CandidatePayload], needs_content: bool, context: Context
) -> Iterator[str]:
    """Write `candidates` as numbered objects and archives, and yield the arguments for them."""

    def serialize_stub(candidate: CandidatePayload) -> bytes:
        content = candidate.device_input.artifact.read() if needs_content else b""
        return offload_binary.replace_image(*candidate.device_input.header, content)

    yield from (_STUB_INPUTS_MARKER, "--no-whole-archive")
    write_file = context.workspace.write_file
    for archive_index, group in groupby(enumerate(candidates), lambda pair: pair[1].archive_index):
        stubs = ((f"u{index}.o", serialize_stub(candidate)) for index, candidate in group)
        if archive_index is None:
            yield from (write_file(f"{WORKSPACE}/{name}", content) for name, content in stubs)
        else:
            members = b"".join(archive.serialize_member(*stub) for stub in stubs)
            yield write_file(f"{WORKSPACE}/u{archive_index}.a", archive.MAGIC + members)
