"""Defines what a project allows in its files, and matches path patterns."""

import glob
import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pruner.util.text_format import normalize_unicode


class Policy(NamedTuple):
    no_device_code: bool = False
    allowed_targets: tuple[str, ...] | None = None
    required_targets: tuple[str, ...] = ()
    max_device_bytes: int | None = None
    ignore: tuple[str, ...] = ()


class PolicyEntry(NamedTuple):
    """One `[[policy]]` table of a config file."""

    patterns: tuple[str, ...]
    values: Mapping[str, Any]
    """The values that the table sets, by `Policy` field name."""


class Config(NamedTuple):
    base_directory: str = "."
    """The directory that patterns and the baseline path are relative to."""
    policies: tuple[PolicyEntry, ...] = ()
    exclude: tuple[str, ...] = ()
    baseline: str | None = None
    strict: bool = False
    path: str | None = None
    """The path of the config file, or None."""
    overrides: Mapping[str, Any] = {}
    """Fields of Policy that apply to every file and take precedence over `policies`."""

    def get_policy(self, file: str) -> Policy:
        """Merge the policies that match `file`. A later policy overrides an earlier one."""
        policy = Policy()
        for entry in self.policies:
            if self.is_match(file, entry.patterns):
                policy = policy._replace(**entry.values)
        return policy._replace(**self.overrides)

    def is_excluded(self, path: str) -> bool:
        return self.is_match(path, self.exclude)

    def is_match(self, path: str, patterns: tuple[str, ...]) -> bool:
        """Return True if `path` or one of its parent directories matches any of `patterns`.

        `*` also matches `/`, and `**/` also matches zero directories.
        """
        for pattern in map(os.path.normpath, map(normalize_unicode, patterns)):
            is_absolute = os.path.isabs(pattern)
            name = (
                os.path.abspath(path) if is_absolute else os.path.relpath(path, self.base_directory)
            )
            if pattern == "." or any(
                fnmatchcase(normalize_unicode(name), prefix + suffix)
                for prefix in (pattern, pattern.replace("**/", ""))
                for suffix in ("", "/*")
            ):
                return True
        return False


def make_pattern_absolute(pattern: str) -> str:
    """Prefix a relative `pattern` with the escaped working directory."""
    return os.path.join(glob.escape(os.getcwd()), pattern)
