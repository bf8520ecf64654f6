"""The command-line entry point. `cli` is the only package that prints.

A build may run every compile through `main`, so each import is deferred until it is needed.
"""

import os
import sys

from pruner.invocation import classification, shims
from pruner.util import credentials

COMMANDS = (
    "explain",
    "audit",
    "check",
    "diff",
    "extract",
    "filter",
    "stats",
    "cache",
    "config",
    "profile",
    "shims",
)


def main() -> int:
    """Dispatch to a shim, a wrapper callback, a subcommand or the launcher; return the status."""
    credentials.remove_from_environment()
    argv = sys.argv[1:]
    if os.path.basename(sys.argv[0]) in classification.LINKER_SHIMS:
        from pruner.clang_offload import shim_client

        response = shim_client.query_server()
        return response if isinstance(response, int) else exec_command(response)
    is_behind_wrapper = classification.WRAPPER_CALLBACK_VARIABLE in os.environ
    if is_behind_wrapper and sys.argv[0].startswith("/proc/"):
        from pruner.cli import wrapper_callback

        return wrapper_callback.handle_driver_callback()
    if shim := _find_own_shim():
        compiler = shims.resolve_shim_command(shim)
        if not compiler:
            return _report_exec_failure(os.path.basename(shim), FileNotFoundError())
        argv = [*compiler, *argv]
    elif not argv or argv[0] in (*COMMANDS, "help") or argv[0].startswith("-"):
        return _run_subcommand(argv)
    if _is_child_of_ccache():
        from pruner.cli import ccache_key

        if (ccache_status := ccache_key.add_compiler_to_key(argv, bool(shim))) is not None:
            return ccache_status
    # Behind a compiler wrapper, only the callback from the final driver handles the link.
    status = None if is_behind_wrapper else run_launcher(classification.Invocation(argv))
    return exec_command(argv) if status is None else status


def _run_subcommand(argv: list[str]) -> int:
    import gc

    from pruner.cli import parser

    status = parser.dispatch_command(argv)
    gc.freeze()  # Skip the cycle collection at exit, which would traverse a large inventory.
    return status


def _is_child_of_ccache() -> bool:
    try:
        return os.path.basename(os.readlink(f"/proc/{os.getppid()}/exe")) == "ccache"
    except OSError:
        return False


def _find_own_shim() -> str | None:
    """Return the path of the compiler shim through which pruner was started, or None."""
    program = sys.argv[0]
    return None if os.path.basename(program) == "pruner" else classification.find_shim(program)


def run_launcher(invocation: classification.Invocation) -> int | None:
    """Run `invocation` and return its exit status, or return None if it must run as stock."""
    if "PRUNER_DISABLE" in os.environ:
        from pruner.util import switches

        if switches.is_enabled("PRUNER_DISABLE"):
            return None
    kind = classification.classify_command(invocation)
    if kind == classification.PASS_THROUGH:
        return None
    if kind == classification.CACHED_COMPILE:
        from pruner.invocation import ccache

        ccache.set_prefix_command(invocation)
        return None
    import gc

    gc.disable()  # A link allocates many objects and almost no reference cycles.
    from pruner.cli import launcher

    status = launcher.run_compiler_command(invocation, kind)
    gc.freeze()  # Skip the cycle collection at exit.
    return status


def exec_command(argv: list[str]) -> int:
    """Replace this process with `argv`. Return an exit status only if that fails."""
    import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`

    # Python ignores these signals, and the executed program would inherit that disposition.
    for signal_number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(signal_number, _signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except (OSError, ValueError) as error:
        return _report_exec_failure(argv[0], error)


def _report_exec_failure(program: str, error: Exception) -> int:
    from pruner.cli import parser

    return parser.report_missing_program(program, error)
