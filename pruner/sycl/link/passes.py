"""Runs a SYCL link as a sequence of passes.

`make_plan` parses the command, queries the driver, reads the inputs and plans the link. `run_link`
then executes the plan and reports on it, while `explain` only describes it. The span names appear
in released traces.
"""

import importlib
import os
from collections.abc import Sequence

from pruner.cache import statistics
from pruner.cache.storage import Cache
from pruner.engine.context import Context
from pruner.engine.factory import warn_if_outside_allocation
from pruner.engine.graph import walk
from pruner.errors import FallbackError
from pruner.invocation import options, response_files
from pruner.invocation.classification import Invocation
from pruner.sycl.drivers import driver_query
from pruner.sycl.drivers.model import DeviceLibrary, DriverGraph, HostCode, UnbundledInput
from pruner.sycl.drivers.selection import get_offload_driver
from pruner.sycl.link import placeholders
from pruner.sycl.link.inputs import candidates
from pruner.sycl.link.inputs.loader import InputLoader, read_whole_file
from pruner.sycl.link.inputs.model import InputFile, LinkInputs
from pruner.sycl.link.missing_kernels import warnings
from pruner.sycl.link.missing_kernels.model import MissingKernels
from pruner.sycl.link.placeholders import STUB_INPUTS, LinkCommand
from pruner.sycl.link.plan import planner
from pruner.sycl.link.plan.model import Plan
from pruner.sycl.link.plan_executor import PlanExecutor
from pruner.sycl.nodes import HostFiles
from pruner.toolchain import linker_arguments
from pruner.toolchain.job_list import JobList
from pruner.util import log
from pruner.util.processes import CapturedOutput


def run_link(invocation: Invocation, context: Context) -> None:
    """Produce the output of `invocation`, or raise an exception from `pruner.errors`."""
    plan = make_plan(invocation, context, can_compile=True)
    context.trace.output = plan.output
    for verdict in plan.verdicts:
        log.write_record("verdict", *verdict[:3])
    with context.trace.record_span("run"):
        unsupported_kernels = _execute_plan(plan, context)
    with context.trace.record_span("account"):
        for warning in warnings.format_warnings(plan, unsupported_kernels, context.settings.debug):
            context.reporter.print_warning(warning)
        _update_statistics(plan, context.cache)


def make_plan(invocation: Invocation, context: Context, can_compile: bool) -> Plan:
    """Return the plan of `invocation`.

    The new driver's device link is known only after its sources are compiled. Without
    `can_compile`, such a plan has only those compiles.
    """
    loader, record_span = InputLoader(context.cache), context.trace.record_span
    with record_span("mask"):
        command = placeholders.parse_link_command(invocation)
    with record_span("ask"):
        job_list, files = query_driver(command, loader, context)
    if command.sources and get_offload_driver(job_list).needs_compiled_sources:
        compile_plan = planner.plan_compiles(command, job_list)
        if not can_compile:
            return compile_plan
        with record_span("compile"):
            PlanExecutor(compile_plan, context).run()
            files = _read_compiled_inputs(command, job_list, loader, context)
    with record_span("read"):
        driver_graph, inputs = _load_driver_graph(job_list, files, loader, context)
    with record_span("plan"):
        return planner.plan_link(command, driver_graph, inputs)


def query_driver(
    command: LinkCommand, loader: InputLoader, context: Context
) -> tuple[JobList, list[InputFile]]:
    """Return the driver's job list and the inputs on its linker command.

    Each depends on the other, so the first query uses the inputs that `command` names.
    """

    def run_query(files: list[InputFile]) -> JobList:
        def prepare_link() -> None:
            loader.classify_inputs(files)
            # A link whose job list is not cached will have images to build.
            importlib.import_module("pruner.sycl.link.pipeline_executor")

        job_list = driver_query.query_job_list(
            command, candidates.collect_bundle_ids(files), context, prepare_link
        )
        placeholders.reject_unsupported_options(options.parse_options(job_list.config_args))
        return job_list

    files = loader.load_linker_inputs(command.linker_args)
    queried_ids = candidates.collect_bundle_ids(files)
    job_list = run_query(files)
    # Only the driver's linker command has all search directories and libraries.
    linker_command = get_offload_driver(job_list).get_linker_command(job_list)
    if linker_command and "-fsycl-link" not in command.option_names:
        files = _read_inputs(linker_command, command, job_list, loader)
    if candidates.collect_bundle_ids(files) != queried_ids:
        job_list = run_query(files)
    return job_list, files


def _load_driver_graph(
    job_list: JobList, files: Sequence[InputFile], loader: InputLoader, context: Context
) -> tuple[DriverGraph, LinkInputs]:
    """Build the driver graph, read every file that it names, and classify every payload."""
    inputs = LinkInputs(loader.classify_inputs(files), {})
    driver_graph, inputs = get_offload_driver(job_list).build_graph(job_list, inputs, context)
    roots = driver_graph.files.values()
    libraries = [
        loader.load_file(library.path) for library in walk.find_nodes(DeviceLibrary, *roots)
    ]
    paths = [placeholder.path for placeholder in walk.find_nodes(UnbundledInput, *roots)]
    paths += [root.path for root in roots if isinstance(root, HostCode)]
    implicit_inputs = [loader.load_file(path) for path in paths if not path.startswith(STUB_INPUTS)]
    inputs.files_by_path.update(
        (file.path, file) for file in (*libraries, *loader.classify_inputs(implicit_inputs))
    )
    if walk.find_nodes(HostFiles, *roots):
        with_payloads = dict.fromkeys(file.path for file in inputs.files if file.device_inputs)
        inputs = inputs._replace(host_files=tuple(map(read_whole_file, with_payloads)))
    return driver_graph, inputs


def _read_compiled_inputs(
    command: LinkCommand, job_list: JobList, loader: InputLoader, context: Context
) -> list[InputFile]:
    """Return the inputs of clang-linker-wrapper, including the objects just compiled."""
    wrapper_command = job_list.linker_wrapper_command
    sources = {
        linker_arguments.get_output_path(job): job[-1]
        for job in job_list.jobs
        if job is not wrapper_command
    }
    objects = {
        arg: context.workspace.resolve_paths(arg) for arg in wrapper_command if arg in sources
    }
    for arg, path in objects.items():
        loader.load_file(path, sources[arg])
    full_command = command._replace(linker_args=(*command.linker_args, *objects.values()))
    return _read_inputs(
        [objects.get(arg, arg) for arg in wrapper_command], full_command, job_list, loader
    )


def _read_inputs(
    linker_command: list[str], command: LinkCommand, job_list: JobList, loader: InputLoader
) -> list[InputFile]:
    """Return the inputs on `linker_command`, except the toolchain's implicit ones."""
    for arg, original_args in command.placeholders.items():
        if arg.startswith(placeholders.INPUT_PLACEHOLDER_PREFIX) and arg not in linker_command:
            raise FallbackError(
                "unsupported-option", f"input {original_args[0]} is used as an option value"
            )
    user_args = response_files.expand_response_files(
        [*command.linker_args, *job_list.config_args, *command.args]
    )
    user_inputs = {value for _, value in linker_arguments.parse_options(user_args)}
    toolchain_directories = set(
        map(os.path.realpath, linker_arguments.get_search_directories(linker_command))
    )
    return loader.load_linker_inputs(
        command.expand_placeholders(linker_command[1:]),
        user_inputs,
        toolchain_directories,
        get_offload_driver(job_list).lists_implicit_inputs,
    )


def _execute_plan(plan: Plan, context: Context) -> list[MissingKernels]:
    """Run `plan`, and return the kernels that their target cannot run."""
    warn_if_outside_allocation(context)
    context.reporter.write_output(CapturedOutput(stderr=plan.driver_graph.job_list.diagnostics))
    return (
        _execute_lean_link(plan, context)
        if context.settings.lean
        else PlanExecutor(plan, context).run()
    )


def _execute_lean_link(plan: Plan, context: Context) -> list[MissingKernels]:
    """Run `plan` as a lean link. If its verification fails, link again without the prediction,
    and finally with every kernel."""
    from pruner.sycl.kernel_gc.errors import LivenessMismatchError
    from pruner.sycl.kernel_gc.lean_link import LeanLink

    lean_link = LeanLink(plan, context, can_predict=True)
    while True:
        try:
            return PlanExecutor(plan, context, lean=lean_link).run()
        except LivenessMismatchError as error:
            lean_link = LeanLink(plan, context, keep_all_reason=str(error))


def _update_statistics(plan: Plan, cache: Cache) -> None:
    cache.increment_counter(statistics.COMPILES if plan.command.is_compile else statistics.LINKS)
    cache.increment_counter(statistics.UNITS, len(plan.verdicts))
    cache.increment_counter(statistics.UNITS_PRUNED, plan.pruned_count)
