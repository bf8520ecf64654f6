"""Creates the temporary files that the driver itself would create for a host command."""

from pruner.engine.workspace import Workspace
from pruner.util.files import WORKSPACE

# The script for `-flink-huge-device-code`. It puts the images after .bss, so that they move no
# other section beyond the range of 32-bit offsets. The driver does not write it under `-###`.
_HUGE_DEVICE_CODE_SCRIPT = b"""SECTIONS {
  . = SEGMENT_START("offload-device-code", .);
  OFFLOAD_DEVICE_CODE ALIGN(CONSTANT(MAXPAGESIZE)) + (. & (CONSTANT(MAXPAGESIZE) - 1)) : {
    *(__CLANG_OFFLOAD_BUNDLE__*)
  }
} INSERT AFTER .bss
"""


def prepare_argument(arg: str, previous_arg: str, workspace: Workspace) -> str:
    """Return `arg` with real paths. Create the temporary file that it names, if any."""
    if previous_arg == "-T" and arg.startswith(WORKSPACE):
        return workspace.write_file(arg, _HUGE_DEVICE_CODE_SCRIPT)
    if arg.startswith(WORKSPACE):
        # The driver creates its temporary files empty, and one host command relies on that.
        open(workspace.resolve_paths(arg), "ab").close()
    return workspace.resolve_paths(arg)
