"""Runs `icpx -fsycl -c`: gets the driver's jobs with `-###`, and runs them in its place."""

import os
from contextlib import closing

from pruner.cache import statistics
from pruner.engine.context import Context
from pruner.engine.executors.local import LocalExecutor
from pruner.engine.scheduler import Scheduler
from pruner.errors import CommandFailedError, FallbackError, PassThroughError
from pruner.invocation import options
from pruner.invocation.classification import Invocation
from pruner.invocation.validation import validate_driver_options
from pruner.sycl.compile import cc1
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.context import CompileContext, count_idle_processors, record_slow_path
from pruner.sycl.compile.jobs import SourceJobs, find_source_jobs
from pruner.sycl.compile.source_compiler import SourceCompiler
from pruner.toolchain import tools
from pruner.toolchain.job_list import JobList, query_job_list
from pruner.util.processes import CapturedOutput, ProcessResult


def run_compile(invocation: Invocation, context: Context) -> None:
    """Write the object of `invocation`.

    Raise CommandFailedError if the source has errors. After any other exception nothing has been
    printed, and the caller runs the stock command.
    """
    context.trace.is_compile = True
    # Until the driver names the output, this names the trace of a compile that runs as stock.
    inputs = (option.args[0] for option in invocation.options if not option.name)
    context.trace.output = next(inputs, "")
    idle_count = count_idle_processors(context)
    job_list, jobs, bundler, output = plan_compile(invocation, context)
    context.trace.output = output
    scheduler = Scheduler(context, LocalExecutor(context, job_limit=1 + idle_count))
    option_names = [option.name for option in invocation.options]
    compile_context = CompileContext(context, scheduler, jobs.source, output, option_names)
    with closing(scheduler), context.trace.record_span("run"):
        compiler = SourceCompiler(compile_context, jobs, can_speculate=idle_count > 0)
        result = context.loop.run_until_complete(compiler.result)
        if bundler and not result.exit_status:
            _run_bundler(bundler, compile_context)
    _report_result(result, job_list, jobs, output, context)


def plan_compile(invocation: Invocation, context: Context) -> tuple[JobList, SourceJobs, Argv, str]:
    """Return the job list, the jobs of its source, the bundler job and the output path."""
    with context.trace.record_span("ask"):
        job_list = _query_jobs(invocation, context)
        jobs, bundler = _split_jobs(job_list, context)
    output = cc1.get_value(bundler, "-output=") or cc1.get_value(jobs.host_pass, "-o")
    if output == "-" or (os.path.exists(output) and not os.path.isfile(output)):
        raise FallbackError("unsupported-option", f"the output {output} is not a regular file")
    return job_list, jobs, bundler, output


def _query_jobs(invocation: Invocation, context: Context) -> JobList:
    validate_driver_options(invocation.options)
    args = [arg for option in invocation.options for arg in option.args]
    job_list = query_job_list([invocation.driver_path or invocation.driver_name, *args], context)
    validate_driver_options(options.parse_options(job_list.config_args))

    def resolve_argument(arg: str) -> str:
        # Debug information records the driver's command line.
        arg = arg.replace(" -### ", " ", 1)
        if "libspirv" in arg:
            from pruner.sycl.drivers.icpx_2024 import resolve_libspirv_path

            arg = resolve_libspirv_path(arg)
        return context.workspace.resolve_paths(arg)

    return job_list._replace(jobs=[list(map(resolve_argument, job)) for job in job_list.jobs])


def _split_jobs(job_list: JobList, context: Context) -> tuple[SourceJobs, Argv]:
    """Return the jobs of the one source, and the legacy driver's bundler job or an empty list."""
    sources = find_source_jobs(job_list.jobs)
    if len(sources) > 1:
        record_slow_path(context, sources[0].source, "multiple-sources")
        raise PassThroughError
    if not sources:
        raise FallbackError("unknown-job", "no device pass writes an integration header")
    remaining = [job for job in job_list.jobs if job not in sources[0].list_jobs()]
    expected = [] if sources[0].packager else [tools.OFFLOAD_BUNDLER]
    if (names := [os.path.basename(job[0]) for job in remaining]) != expected:
        raise FallbackError("unknown-job", " ".join(names))
    return sources[0], remaining[0] if remaining else []


def _run_bundler(argv: Argv, context: CompileContext) -> None:
    result = context.loop.run_until_complete(context.start_job(argv, "bundle").result)
    if result.exit_status or any(result.output):
        raise FallbackError("unknown-job", f"{tools.OFFLOAD_BUNDLER}: {result.output.stderr}")


def _report_result(
    result: ProcessResult, job_list: JobList, jobs: SourceJobs, output: str, context: Context
) -> None:
    if result.exit_status not in (0, 1):
        # Only the driver can write its crash report.
        record_slow_path(context, jobs.source, "compiler-crash", f"status {result.exit_status}")
        raise PassThroughError
    context.cache.increment_counter(statistics.COMPILES)
    context.reporter.write_output(CapturedOutput(stderr=job_list.diagnostics))
    context.reporter.write_output(result.output)
    if result.exit_status:
        if job_list.toolchain.capabilities.removes_output_on_any_failure:
            from pruner.toolchain.output_files import remove_output

            remove_output(output, [jobs.source])
        raise CommandFailedError("")
