"""Loads a check's config from `pruner.toml` or the `[tool.pruner]` table of `pyproject.toml`."""

import os
from pathlib import Path
from typing import Any

from pruner.audit.rules.policy import Config, PolicyEntry
from pruner.audit.rules.registry import RULES
from pruner.config import SettingsError, convert_text_to_path, parse_size
from pruner.formats import toml_file


def find_config() -> Config:
    """Load the config of the working directory or its nearest ancestor that has one."""
    for directory in (Path.cwd(), *Path.cwd().parents):
        if (config_path := directory / "pruner.toml").exists():
            return load_config(os.path.relpath(config_path))
        if (
            pyproject_path := directory / "pyproject.toml"
        ).exists() and b"pruner" in pyproject_path.read_bytes():
            path = os.path.relpath(pyproject_path)
            if _read_pruner_table(path) is not None:
                return load_config(path)
    return Config()


def load_config(path: str) -> Config:
    """Load the config file at `path`. Raise SettingsError if it is invalid."""
    table = _read_pruner_table(path)
    if table is None:
        raise SettingsError(f"{path}: no [tool.pruner] table")
    values = toml_file.parse_table(
        toml_file.strip_version_key(table, path), _TOP_LEVEL_PARSERS, path
    )
    policies = []
    for number, entry in enumerate(values.pop("policy", ()), 1):
        fields = toml_file.parse_table(entry, _POLICY_PARSERS, f"{path}: policy {number}")
        policies.append(PolicyEntry(fields.pop("paths", ("*",)), fields))
    directory = os.path.dirname(path) or "."
    baseline = values.get("baseline")
    return Config(
        base_directory=directory,
        policies=tuple(policies),
        exclude=values.get("exclude", ()),
        baseline=baseline and os.path.join(directory, convert_text_to_path(baseline)),
        strict=values.get("strict", False),
        path=os.fspath(path),
    )


def _read_pruner_table(path: str) -> dict[str, Any] | None:
    document = toml_file.read_toml(path)
    if os.path.basename(path) != "pyproject.toml":
        return document
    tools = document.get("tool")
    table = tools.get("pruner") if isinstance(tools, dict) else None
    return table if isinstance(table, dict) else None


def _parse_boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false")
    return value


def _parse_string(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("expected a non-empty string")
    return value.strip()


def _parse_strings(value: object) -> tuple[str, ...]:
    return tuple(map(_parse_string, value if isinstance(value, list) else [value]))


def _parse_rule_ids(value: object) -> tuple[str, ...]:
    if unknown_ids := set(_parse_strings(value)) - RULES.keys():
        raise ValueError(f"unknown rule '{min(unknown_ids)}'; expected one of {', '.join(RULES)}")
    return _parse_strings(value)


def _parse_tables(value: object) -> list[object]:
    if not isinstance(value, list) or not all(isinstance(table, dict) for table in value):
        raise ValueError("expected [[policy]] tables")
    return value


_TOP_LEVEL_PARSERS: toml_file.ValueParsers = {
    "exclude": _parse_strings,
    "baseline": _parse_string,
    "strict": _parse_boolean,
    "policy": _parse_tables,
}
_POLICY_PARSERS: toml_file.ValueParsers = {
    "paths": _parse_strings,
    "no_device_code": _parse_boolean,
    "allowed_targets": _parse_strings,
    "required_targets": _parse_strings,
    "max_device_bytes": lambda value: parse_size(str(value).strip()),
    "ignore": _parse_rule_ids,
}
