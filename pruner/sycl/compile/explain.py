"""Explains a compile by running its passes on a read-only cache, with outputs in the workspace.

Only the passes can tell whether a source has device code, or whether a PCH fits it.
"""

import os
from contextlib import closing
from typing import NamedTuple

from pruner.engine.compile_trace import TracedCompile, parse_compiles
from pruner.engine.context import Context
from pruner.engine.executors.local import LocalExecutor
from pruner.engine.scheduler import Scheduler
from pruner.invocation.classification import Invocation
from pruner.sycl.compile import cc1, passes
from pruner.sycl.compile.context import CompileContext, count_idle_processors
from pruner.sycl.compile.source_compiler import SourceCompiler


class CompileExplanation(NamedTuple):
    output: str
    record: TracedCompile
    errors: str
    """The diagnostics of a compile that fails, or an empty string."""


def explain_compile(invocation: Invocation, context: Context) -> CompileExplanation:
    """Return what a compile of `invocation` would do now, or raise what `run_compile` raises."""
    if context.cache.is_enabled and not os.path.lexists(context.settings.cache_dir):
        context.cache.is_private = True  # A compile would create the directory with mode 0700.
    idle_count = count_idle_processors(context)
    _, jobs, _, output = passes.plan_compile(invocation, context)
    object_path, depfile_path = (context.workspace.allocate_path(s) for s in (".o", ".d"))
    jobs = jobs.redirect_depfile(depfile_path)
    jobs = jobs._replace(host_pass=cc1.set_option(jobs.host_pass, "-o", object_path))
    option_names = [option.name for option in invocation.options]
    with closing(Scheduler(context, LocalExecutor(context, job_limit=1 + idle_count))) as scheduler:
        compile_context = CompileContext(context, scheduler, jobs.source, output, option_names)
        compiler = SourceCompiler(compile_context, jobs, can_speculate=idle_count > 0)
        result = context.loop.run_until_complete(compiler.result)
    (record,) = parse_compiles(context.trace.serialize_events())
    errors = result.output.stderr or f"a pass exited with status {result.exit_status}\n"
    return CompileExplanation(output, record, errors if result.exit_status else "")
