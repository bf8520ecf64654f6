"""Makes ccache run its cache misses through pruner. This is part of the pass-through."""

import os

from pruner.invocation import classification

_PREFIX_VARIABLE = "CCACHE_PREFIX"


def set_prefix_command(invocation: classification.Invocation) -> None:
    """Set CCACHE_PREFIX for the ccache of `invocation`, unless it has a prefix command already."""
    ccache_path = os.path.realpath(classification.resolve_program(invocation.argv[0]) or "")
    pruner_path = classification.get_pruner_path()
    # ccache splits the prefix at spaces.
    is_usable = os.access(pruner_path, os.X_OK) and pruner_path.split() == [pruner_path]
    is_unset = os.path.basename(ccache_path) == "ccache" and _PREFIX_VARIABLE not in os.environ
    if is_usable and is_unset and not read_setting(ccache_path, "prefix_command"):
        os.environ[_PREFIX_VARIABLE] = pruner_path


def read_setting(ccache_path: str, name: str) -> bytes:
    """Return what ccache prints for the setting `name`, which includes any error message."""
    read_fd, write_fd = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, write_fd, 1), (os.POSIX_SPAWN_DUP2, write_fd, 2)]
    argv = [ccache_path, "--get-config", name]
    pid = os.posix_spawn(ccache_path, argv, os.environ, file_actions=actions)
    os.close(write_fd)
    with open(read_fd, "rb") as pipe:
        output = pipe.read()
    os.waitpid(pid, 0)
    return output.strip()
