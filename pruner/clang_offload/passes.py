"""The passes of a clang offload link: query the driver, then run it with cached device links."""

import importlib

from pruner.cache import statistics
from pruner.clang_offload import dry_run
from pruner.engine.context import Context
from pruner.errors import CommandFailedError, make_exit_error
from pruner.invocation.classification import Invocation
from pruner.toolchain import output_files


def run_link(invocation: Invocation, context: Context) -> None:
    """Produce the output of `invocation`, or raise one of the exceptions in `errors`."""
    with context.trace.record_span("ask"):
        # The engine is imported while the driver runs.
        link_info = dry_run.query_link_info(
            invocation, context, lambda: importlib.import_module("pruner.clang_offload.executor")
        )
    from pruner.clang_offload.executor import LinkExecutor

    context.trace.output = link_info.output
    with context.trace.record_span("run"):
        status = LinkExecutor(link_info, context).run_driver(invocation)
    if status < 0:
        raise make_exit_error(invocation.argv[0], status)
    if status:
        # The driver has printed the error.
        raise CommandFailedError("", status)
    # The driver's temporary files are in the workspace, which is its TMPDIR.
    output_files.rewrite_depfile(
        link_info.host_link, context.workspace.root, {}, link_info.unbundled_objects
    )
    context.cache.increment_counter(statistics.LINKS)
