"""Reads pruner's TOML files, the settings and the policy, with a size limit and checked keys."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

VERSION = 1
MAX_SIZE = 1 << 20

ValueParsers = Mapping[str, Callable[[Any], object]]
"""For each key, a function that converts its value or raises ValueError."""


class SettingsError(Exception):
    """An invalid setting, policy or baseline."""


def read_toml(path: str) -> dict[str, Any]:
    import tomllib

    try:
        if os.path.getsize(path) > MAX_SIZE:
            raise SettingsError(f"{path}: larger than the limit of {MAX_SIZE >> 20} MiB")
        with open(path, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: not UTF-8 text") from None
    except ValueError as error:
        raise SettingsError(f"{path}: {error}") from None
    except RecursionError:
        raise SettingsError(f"{path}: nested too deeply") from None


def strip_version_key(table: Mapping[str, Any], path: str) -> dict[str, Any]:
    """Return `table` without its optional `version`; raise SettingsError if that is unsupported."""
    if (version := table.get("version", VERSION)) not in (VERSION, str(VERSION)):
        raise SettingsError(f"{path}: version {version!r}; this release reads {VERSION}")
    return {key: value for key, value in table.items() if key != "version"}


def find_nearest_key(key: str, known_keys: Iterable[str]) -> str:
    import difflib

    return difflib.get_close_matches(key.lower(), known_keys, n=1, cutoff=0)[0]


def parse_table(table: Mapping[str, Any], parsers: ValueParsers, location: str) -> dict[str, Any]:
    """Return the values of `table`, converted by `parsers`. A key may use `-` for `_`.

    Raise a SettingsError that names `location` for an unknown key or an invalid value.
    """
    values = {}
    for key, value in table.items():
        try:
            name = key.replace("-", "_")
            if name not in parsers:
                nearest, keys = find_nearest_key(name, parsers), ", ".join(parsers)
                raise ValueError(f"no such key; there are {keys}; the nearest is {nearest}")
            values[name] = parsers[name](value)
        except ValueError as error:
            # The value stays out of the message: it may be a secret.
            raise SettingsError(f"{location}: {key}: {error}") from None
    return values
