"""Compiles the sources of a command that also links, in place of the link's own compile jobs."""

from collections.abc import Collection, Sequence

from pruner.engine.context import Context
from pruner.engine.scheduler import Scheduler
from pruner.errors import FallbackError
from pruner.sycl.compile import cc1
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.context import CompileContext, count_idle_processors, record_slow_path
from pruner.sycl.compile.jobs import find_source_jobs
from pruner.sycl.compile.source_compiler import SourceCompiler
from pruner.util.processes import CapturedOutput, ProcessResult


class LinkSources:
    def __init__(
        self,
        context: Context,
        scheduler: Scheduler,
        jobs: Sequence[Argv],
        output: str,
        option_names: Collection[str],
    ) -> None:
        """Start compiling the SYCL sources among `jobs`, which belong to the link of `output`."""
        self._compilers: dict[tuple[str, ...], SourceCompiler] = {}
        self._host_passes: set[tuple[str, ...]] = set()
        try:
            sources = find_source_jobs(jobs)
        except FallbackError as error:
            record_slow_path(context, output, error.reason, str(error))
            return
        can_speculate = count_idle_processors(context) >= len(sources)
        for source in sources:
            own_jobs, path = source.list_jobs(), source.depfile_path
            writers = [job for job in jobs if path in cc1.get_values(job, cc1.DEPFILE)]
            # Sources may share one depfile, which stock's last job overwrites.
            if writers and writers[-1] not in own_jobs:
                source = source.redirect_depfile(context.workspace.allocate_path(".d"))
            source_context = CompileContext(context, scheduler, source.source, output, option_names)
            compiler = SourceCompiler(source_context, source, can_speculate)
            self._compilers |= dict.fromkeys(map(tuple, own_jobs), compiler)
            self._host_passes.add(tuple(own_jobs[-1]))

    def has_job(self, argv: Argv) -> bool:
        return tuple(argv) in self._compilers

    async def wait_for_job(self, argv: Argv) -> ProcessResult:
        """Wait for the output of the job `argv`. One job of a source gets all its diagnostics."""
        compiler = self._compilers[tuple(argv)]
        if tuple(argv) not in self._host_passes and await compiler.has_device_code_written:
            return ProcessResult(0, CapturedOutput())
        return await compiler.result
