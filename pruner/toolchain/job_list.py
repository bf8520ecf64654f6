"""Runs a compiler driver with `-###`, and parses the jobs that it prints."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from pruner.errors import DriverRejectedError, FallbackError
from pruner.invocation import classification, options, output_paths
from pruner.toolchain import tools
from pruner.toolchain.detection import Toolchain, detect_toolchain
from pruner.util.event_loop import EventLoop
from pruner.util.files import WORKSPACE
from pruner.util.processes import Subprocess

MISSING_INPUT_ERROR = "no such file or directory"

_QUOTED_ARGUMENT = r' "((?:[^"\\]++|\\.)*+)"'
_JOB = rf"^(?P<job>(?:{_QUOTED_ARGUMENT})++)$\n?"
_BANNER_LINE = (
    r"Intel\(R\) .*Compiler |.*[cf]lang(?:-new)? version |Target: |Thread model: |InstalledDir: "
    r"|Configuration file: |Build config: "
)
# Only a dry run prints these lines. The second is a command that the driver runs to read an input.
_DRY_RUN_LINE = r" \(in-process\)|\S*clang-offload-bundler\W+type="
# The driver creates a directory inside TMPDIR, and removes it when it exits.
_DRIVER_TEMPORARY_DIRECTORY = rf"{WORKSPACE}/[a-z+]+-[0-9a-f]{{6,}}\b(?![.-])"


class JobList(NamedTuple):
    """The parsed output of `-###`. Temporary paths start with `WORKSPACE`."""

    jobs: list[list[str]]
    diagnostics: str
    """The driver's warnings and, with `-v`, its banner."""
    banner: str
    """The lines with the driver's version, installation directory and config files."""
    config_args: list[str]
    """The arguments that the driver took from config files and environment variables."""

    @property
    def toolchain(self) -> Toolchain:
        return detect_toolchain(self.banner)

    @property
    def linker_wrapper_command(self) -> list[str]:
        """The new offload driver's `clang-linker-wrapper` job, or an empty list."""
        return next((job for job in self.jobs if job[0].endswith(tools.LINKER_WRAPPER)), [])


class _Workspace(Protocol):
    def resolve_paths(self, text: str, /) -> str: ...

    def normalize_paths(self, text: str, /) -> str: ...


class DriverContext(Protocol):
    """The part of the engine's `Context` that a dry run needs."""

    @property
    def loop(self) -> EventLoop: ...

    @property
    def workspace(self) -> _Workspace: ...

    def start_process(
        self, argv: Sequence[str], environment: Mapping[str, str] | None, /
    ) -> Subprocess: ...


def query_job_list(
    argv: Sequence[str],
    context: DriverContext,
    environment: Mapping[str, str] | None = None,
    while_waiting: Callable[[], object] = lambda: None,
) -> JobList:
    """Return the jobs for the driver command `argv`. The parameters are those of `run_driver`."""
    output = run_driver(argv, context, environment, while_waiting)
    is_verbose = any(option.name == "-v" for option in options.parse_options(list(argv[1:])))
    return parse_job_list(output, read_config_args(output), is_verbose)


def run_driver(
    argv: Sequence[str],
    context: DriverContext,
    environment: Mapping[str, str] | None = None,
    while_waiting: Callable[[], object] = lambda: None,
) -> str:
    """Run `argv` with `-###` and the extra variables in `environment`, and return its stderr.

    Call `while_waiting` while the driver runs. Raise DriverRejectedError if it reports an error.
    No response file in `argv` may name the user's output, which a dry run could unlink.
    """
    parsed = options.parse_options(list(argv[1:]))
    if output_paths.find_output(parsed) in (None, "-"):
        _validate_implicit_output(argv[0], parsed)
    placeholder = output_paths.OutputPlaceholder()
    args = map(context.workspace.resolve_paths, placeholder.replace_outputs(parsed))
    process = context.start_process([argv[0], "-###", *args], environment)
    while_waiting()
    result = context.loop.run_until_complete(process.result_future)
    output = placeholder.restore_outputs(context.workspace.normalize_paths(result.output.stderr))
    if placeholder.directory in output:
        raise FallbackError("unknown-job", "a job names the directory of the output")
    output = re.sub(_DRIVER_TEMPORARY_DIRECTORY, WORKSPACE, output)
    errors = re.findall(r"^\S+: (?:fatal )?error: (.*)", output, re.M)
    if errors or result.exit_status:
        errors.sort(key=lambda error: not error.startswith(MISSING_INPUT_ERROR))
        raise DriverRejectedError(errors[0] if errors else f"status {result.exit_status}")
    return output


def parse_job_list(output: str, config_args: list[str], is_verbose: bool = False) -> JobList:
    """Parse the `output` of `-###`. Raise FallbackError at a command in an unknown format."""
    jobs, diagnostics, banner = [], "", ""
    for match in re.finditer(rf"{_JOB}|[^\n]*\n|[^\n]+", output, re.M | re.S):
        line = match[0]
        if match["job"]:
            args = re.findall(_QUOTED_ARGUMENT, line, re.S)
            jobs.append([re.sub(r"\\(.)", r"\1", arg) if "\\" in arg else arg for arg in args])
        elif re.match(_DRY_RUN_LINE, line):
            continue
        elif line.startswith(('"', ' "')):
            raise FallbackError("unknown-job", line.split()[0])
        elif re.match(_BANNER_LINE, line):
            banner += line
            diagnostics += line if is_verbose else ""
        else:
            diagnostics += line
    return JobList(jobs, diagnostics, banner, config_args)


def read_config_args(banner: str) -> list[str]:
    """Return the current arguments of the config files that `banner` lists."""
    return classification.read_config_args(re.findall("^Configuration file: (.*)", banner, re.M))


def _validate_implicit_output(driver_path: str, parsed: list[options.Option]) -> None:
    """Raise FallbackError if `-###` could unlink an output that has no `-o` in `parsed`."""
    config = options.parse_options(classification.predict_config_args(driver_path, parsed))
    if any(option.name == "--emit-static-lib" for option in (*config, *parsed)):
        raise FallbackError("unsupported-option", "--emit-static-lib without -o")
    if output_paths.find_output(config):
        raise FallbackError("unsupported-option", "-o in a config file")
