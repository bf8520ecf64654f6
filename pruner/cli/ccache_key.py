"""Makes ccache notice a new compiler when it has hashed pruner or a shim in the compiler's place.

pruner does not run on a hit of ccache's direct mode, so no such entry may be stored. A line marker
at the end of the preprocessed source names the real compiler's size and mtime as a file that cannot
exist. ccache hashes that marker, and disables direct mode because it cannot read the file.
"""

import os
import subprocess

from pruner.cli.console import print_error
from pruner.invocation import ccache, classification

# With these values of `compiler_check`, ccache examines the file that it runs.
_FILE_CHECKS = ("mtime", "content")


def add_compiler_to_key(argv: list[str], is_shim: bool) -> int | None:
    """Handle `argv`, which the parent ccache has started. Return None if it needs no change."""
    parent_directory = f"/proc/{os.getppid()}"
    with open(f"{parent_directory}/cmdline", "rb") as file:
        parent_args = os.fsdecode(file.read()).split("\0")[1:]
    # `ccache KEY=VALUE COMPILER ARGS...` overrides settings.
    overrides = {}
    while "=" in parent_args[0]:
        name, _, value = parent_args.pop(0).partition("=")
        overrides[name] = value
    programs = classification.find_programs(parent_args[0])[:1]
    programs += classification.find_programs(argv[0])[:1]
    compiler = classification.Invocation(argv).driver_path
    if compiler is None or not (is_shim or any(map(classification.is_pruner, programs))):
        return None

    def get_setting(name: str) -> str:
        ccache_path = os.readlink(f"{parent_directory}/exe")
        return overrides.get(name) or os.fsdecode(ccache.read_setting(ccache_path, name))

    if get_setting("compiler_check") not in _FILE_CHECKS:
        return None
    if "-E" in argv:
        return _preprocess_with_marker(argv, compiler)
    if {"-MD", "-MMD"} & set(argv) and get_setting("depend_mode") == "true":
        print_error(
            f"error: ccache in depend_mode hashes pruner instead of {compiler}, and would miss a"
            " compiler upgrade; put pruner or its shims before ccache"
        )
        return 1
    return None


def _preprocess_with_marker(argv: list[str], compiler: str) -> int:
    if status := subprocess.run(argv, close_fds=False).returncode:
        return status
    stat = os.stat(compiler)
    marker = f'\n# 1 "{os.devnull}/compiler-{stat.st_size}-{stat.st_mtime_ns}"\n'
    output = argv[argv.index("-o") + 1] if "-o" in argv else 1
    with open(output, "a") as file:
        file.write(marker)
    return 0
