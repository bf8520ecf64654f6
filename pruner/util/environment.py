"""Selects the environment variables that enter a cache key."""

import os
import re

_VOLATILE_VARIABLES = re.compile(
    r"(PRUNER_|SSH_|MAKE|GITHUB_|CI_|RUNNER_|SLURM|NEO_CACHE_|PYTEST_|TERM|TMUX|XDG_).*"
    r"|_|PWD|OLDPWD|SHLVL|MFLAGS|TMPDIR|COLUMNS|LINES"
)


def select_variables(pattern: str) -> dict[str, str]:
    """Return the environment variables whose names match `pattern`, sorted by name."""
    names = filter(re.compile(pattern).fullmatch, os.environ)
    return {name: os.environ[name] for name in sorted(names)}


def get_stable_environment() -> dict[str, str]:
    """Return the environment without the variables that vary between links and no tool reads."""
    names = (name for name in sorted(os.environ) if not _VOLATILE_VARIABLES.fullmatch(name))
    return {name: os.environ[name] for name in names}
