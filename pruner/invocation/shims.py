"""Resolves compiler shims: a symlink to pruner that is named `icpx` runs the next `icpx` on PATH.

Every compile of a build may pass through here, so this module imports almost nothing.
"""

import os

from pruner.invocation import classification

_VISITED_VARIABLE = "PRUNER_SHIM_VISITED"


def resolve_shim_command(shim_path: str) -> list[str]:
    """Return the command prefix that `shim_path` resolves to, or an empty list if PATH has none."""
    programs = classification.find_programs(os.path.basename(shim_path))
    # A program that precedes the shim on PATH may be its caller, as ccache's symlink is.
    if (absolute_path := os.path.abspath(shim_path)) in programs:
        programs = programs[programs.index(absolute_path) + 1 :]
    visited = os.environ.get(_VISITED_VARIABLE, "").split(":")
    candidates = [
        path for path in programs if path not in visited and not classification.is_pruner(path)
    ]
    if not candidates or classification.is_driver(candidates[0]):
        return candidates[:1]
    # A wrapper that searches PATH from its start finds pruner again.
    os.environ[_VISITED_VARIABLE] = ":".join([*visited, candidates[0]])
    launcher = os.path.realpath(candidates[0])
    if os.path.basename(launcher) in classification.LAUNCHERS and candidates[1:]:
        return [launcher, candidates[1]]
    return candidates[:1]
