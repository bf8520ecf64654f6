"""Runs a `clang -cc1` command with outputs of its own, and returns them in memory."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from pruner.sycl.compile import cc1
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.context import CompileContext, RunningJob
from pruner.util.files import read_file
from pruner.util.processes import ProcessResult

if TYPE_CHECKING:
    from pruner.sycl.compile.preprocessed import TranslationUnit


class PassResult(NamedTuple):
    process: ProcessResult
    code: bytes
    """The bitcode, the object or the preprocessed text."""
    header: bytes
    footer: bytes
    """The integration header and footer. Both are empty if there is no kernel."""
    depfile: bytes

    @property
    def is_success(self) -> bool:
        return not self.process.exit_status

    @property
    def diagnostics(self) -> str:
        return "".join(self.process.output)


class Preprocessed(NamedTuple):
    unit: TranslationUnit
    diagnostics: str
    depfile: bytes


class RunningPass:
    def __init__(self, context: CompileContext, argv: Argv, name: str) -> None:
        """Start `argv`. Traces call it `name`."""
        self._paths = []
        for option in ("-o", cc1.HEADER_OUTPUT, cc1.FOOTER_OUTPUT, cc1.DEPFILE):
            is_requested = option == "-o" or cc1.get_value(argv, option)
            self._paths.append(path := context.workspace.allocate_path("") if is_requested else "")
            argv = cc1.set_option(argv, option, path) if path else argv
        self.job: RunningJob = context.start_job(argv, name)

    async def wait_for_result(self) -> PassResult:
        process = await self.job.result
        return PassResult(process, *map(_read_output, self._paths))


async def run_pass(context: CompileContext, argv: Argv, name: str) -> PassResult:
    return await RunningPass(context, argv, name).wait_for_result()


async def preprocess_source(
    context: CompileContext, argv: Argv, options: Sequence[str] = (), name: str = "preprocess"
) -> Preprocessed | None:
    """Run only the preprocessor of the pass `argv`. Return None if it reports an error.

    `options` may have `-dD` and `-dI`. Traces call the job `name`.
    """
    running = RunningPass(context, cc1.set_action(argv, "-E", *options), name)
    from pruner.sycl.compile.preprocessed import TranslationUnit

    result = await running.wait_for_result()
    if not result.is_success:
        return None
    return Preprocessed(
        TranslationUnit(result.code, has_directives=bool(options)),
        result.diagnostics,
        result.depfile,
    )


def _read_output(path: str) -> bytes:
    with suppress(FileNotFoundError):
        return read_file(path)
    return b""
