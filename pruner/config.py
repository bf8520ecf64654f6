"""Load each setting from its environment variable, else the TOML file, else its default."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from pruner.formats import toml_file
from pruner.formats.toml_file import SettingsError as SettingsError
from pruner.util import credentials, switches

_NON_SETTING_VARIABLES = ("PRUNER_CONFIG", "PRUNER_RELAY", "PRUNER_SHIM_VISITED")
_MIN_UNITLESS_CACHE_SIZE = 1 << 20

_VARIABLE_REFERENCE = r"\$(?:\$|([A-Za-z_]\w*)|\{([^}]*)\}|\(([^)]*)\))"
_HTTP_URL = r"(?ai)https?://([^/?#]*@)?([\w.-]+|\[[\w:.%]+\])(:\d{0,5})?([/?#].*)?"
_HOSTNAME = r"(?ai)localhost|[\w-]+(\.[\w-]+){2,}|[\w-]+\.(com|org|net|edu|gov|io|local|internal)"


class Settings(NamedTuple):
    disable: bool = False
    strict: bool = False
    lean: bool = False
    fast_compile: bool | Literal["verify"] = False
    jobs: int = 0
    """The maximum number of parallel jobs; 0 selects the CPU count."""
    cluster: str = ""
    cache: bool = True
    cache_dir: str = ""
    cache_size: int = 5 << 30
    shared: str = ""
    shared_read_only: bool = False
    shared_token: str = ""
    shared_timeout: float = 2.0
    trace: str = ""
    debug: bool = False
    log_file: str = ""


def convert_text_to_path(text: str) -> str:
    """Return the path whose bytes are the UTF-8 encoding of `text`, in any locale."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def parse_size(text: str) -> int:
    """Return `text` in bytes. `K`, `M`, `G` and `T` are powers of 1024; `B` or `iB` may follow."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *([KMGT]?)(?:i?B)?", text, re.I)
    if not match:
        raise ValueError("expected a size such as 500M or 5GiB")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2].upper() or " "))


def parse_cache_size(text: str, min_unitless_size: int = _MIN_UNITLESS_CACHE_SIZE) -> int:
    """Like `parse_size`, but reject a small number without a unit, which rarely means bytes."""
    size = parse_size(text)
    if text[-1].isdigit() and 0 < float(text) < min_unitless_size:
        raise ValueError(f"{text} has no unit and would mean bytes; write {text}M or {text}G")
    return size


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("expected a whole number")
    return int(text)


def _parse_fast_compile(text: str) -> bool | str:
    try:
        return "verify" if text.lower() == "verify" else switches.parse_switch(text)
    except ValueError as error:
        raise ValueError(f"{error}, or verify") from None


def _parse_cluster(text: str) -> str:
    if text.lower() not in ("slurm", "none", ""):
        raise ValueError("expected slurm or none")
    return text.lower().removeprefix("none")


def _parse_seconds(text: str) -> float:
    if not re.fullmatch(r"\d{1,4}(\.\d+)?", text) or float(text) == 0:
        raise ValueError("expected a number of seconds above 0")
    return float(text)


def _parse_token(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("expected printable ASCII")
    return text


def _expand_path(text: str) -> str:
    """Expand a leading `~` and each `$VAR`, `${VAR}` or `$(VAR)`. `$$` is a literal `$`."""

    def get_value(reference: re.Match[str]) -> str:
        if reference.lastindex is None:
            return "$"
        name = reference[reference.lastindex]
        if not (value := os.environ.get(name)):
            raise ValueError(f"the variable {name} is unset or empty; write $$ for a literal $")
        return value

    if "\0" in text:
        raise ValueError("expected a path")
    path = re.sub(_VARIABLE_REFERENCE, get_value, text) if "$" in text else text
    if (path := os.path.expanduser(path)).startswith("~"):
        raise ValueError("cannot expand ~: no such user; write ./~ for a literal ~")
    return path


def _parse_path(text: str, kind: str = "directory") -> str:
    if text.lower() in (*switches.TRUE_VALUES, *switches.FALSE_VALUES, "none"):
        raise ValueError(f"expected a {kind} or an empty value; write ./{text} for that name")
    if "://" in text:
        raise ValueError(f"expected a {kind}, not a URL")
    return _expand_path(convert_text_to_path(text))


def _parse_remote_location(text: str) -> str:
    """Return a directory or an HTTP URL. No error quotes `text`, which may contain a password."""
    location = text if credentials.resembles_url(text) else _parse_path(text)
    if "://" in location and re.fullmatch(_HTTP_URL, location) and re.fullmatch("[!-~]+", location):
        scheme, _, rest = location.partition(":")
        return f"{scheme.lower()}:{rest}"
    first_component = location.partition("/")[0]
    if credentials.resembles_url(location) or (
        first_component and re.fullmatch(_HOSTNAME, first_component)
    ):
        raise ValueError(
            "expected http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH] with special characters "
            "percent-encoded, or a directory; start a directory that resembles a URL with ./"
        )
    return location


_PARSERS: dict[str, Callable[[str], object]] = {
    "disable": switches.parse_switch,
    "strict": switches.parse_switch,
    "lean": switches.parse_switch,
    "fast_compile": _parse_fast_compile,
    "jobs": _parse_count,
    "cluster": _parse_cluster,
    "cache": switches.parse_switch,
    "cache_dir": _parse_path,
    "cache_size": parse_cache_size,
    "shared": _parse_remote_location,
    "shared_read_only": switches.parse_switch,
    "shared_token": _parse_token,
    "shared_timeout": _parse_seconds,
    "trace": _parse_path,
    "debug": switches.parse_switch,
    "log_file": partial(_parse_path, kind="file"),
}


def get_variable_name(name: str) -> str:
    return f"PRUNER_{name.upper()}"


def get_settings_path() -> str:
    try:
        path = _expand_path(os.environ.get("PRUNER_CONFIG", ""))
    except ValueError as error:
        raise SettingsError(f"PRUNER_CONFIG: {error}") from None
    return path or _get_xdg_path("CONFIG", "~/.config", "config.toml")


def load_settings() -> tuple[Settings, dict[str, str]]:
    """Return the settings and the origin of each non-default one. Raise SettingsError."""
    settings, origins, errors = load_with_errors()
    if errors:
        raise errors[0]
    return settings, origins


def load_with_errors() -> tuple[Settings, dict[str, str], list[SettingsError]]:
    """Like `load_settings`, but return the errors instead of raising the first.

    An invalid setting keeps its default, so that valid ones, such as `strict`, still determine how
    the error is handled.
    """
    errors: list[SettingsError] = []
    entries: dict[str, tuple[str, object, str]] = {}
    path = ""
    try:
        path = get_settings_path()
        entries = {
            key.replace("-", "_"): (key, value, path)
            for key, value in _read_settings_file(path).items()
        }
    except SettingsError as error:
        errors.append(error)
    for name in _PARSERS:
        if text := credentials.getenv(get_variable_name(name)).strip():
            entries[name] = (name, text, get_variable_name(name))

    parsers = {name: partial(_parse_scalar, parse) for name, parse in _PARSERS.items()}
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for name, (key, value, origin) in entries.items():
        try:
            values |= toml_file.parse_table({key: value}, parsers, origin)
            origins[name] = origin
        except SettingsError as error:
            errors.append(error)
    for name in ("cache_dir", "shared", "trace", "log_file"):
        if values.get(name) and origins[name] == path and "://" not in values[name]:
            values[name] = os.path.join(os.path.dirname(path), values[name])
    values["cache_dir"] = values.get("cache_dir") or _get_xdg_path("CACHE", "~/.cache")
    return Settings(**values), origins, errors


def describe_unknown_variables() -> list[str]:
    """Return a warning for each `PRUNER_*` variable that pruner does not read."""
    public_names = [*_PARSERS, "config"]
    known_variables = {*map(get_variable_name, _PARSERS), *_NON_SETTING_VARIABLES}
    warnings = []
    for name in sorted(os.environ.keys() - known_variables):
        if name.upper().startswith("PRUNER_"):
            nearest = toml_file.find_nearest_key(name[len("PRUNER_") :], public_names)
            warnings.append(
                f"unknown variable {name}; the nearest name is {get_variable_name(nearest)}"
            )
    return warnings


def _parse_scalar(parse: Callable[[str], object], value: object) -> object:
    if not isinstance(value, str | int | float):
        raise ValueError("expected a single value")
    return parse(str(value).strip())


def _read_settings_file(path: str) -> dict[str, Any]:
    if not os.environ.get("PRUNER_CONFIG") and not os.path.exists(path):
        return {}
    return toml_file.strip_version_key(toml_file.read_toml(path), path)


def _get_xdg_path(kind: str, default: str, *components: str) -> str:
    home = os.path.expanduser(os.environ.get(f"XDG_{kind}_HOME") or default)
    return os.path.join(home, "pruner", *components)
