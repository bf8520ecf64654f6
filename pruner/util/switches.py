"""Parse boolean settings. The pass-through uses this module, so it imports only `os`."""

import os

TRUE_VALUES = ("1", "true", "yes", "on")
FALSE_VALUES = ("0", "false", "no", "off")


def parse_switch(text: str) -> bool:
    value = text.strip().lower()
    if value not in TRUE_VALUES + FALSE_VALUES:
        raise ValueError("expected 1 or 0, true or false, yes or no, on or off")
    return value in TRUE_VALUES


def is_enabled(variable: str) -> bool:
    """Return True if the environment `variable` is true. `config` reports invalid values."""
    try:
        return parse_switch(os.environ.get(variable, "0"))
    except ValueError:
        return False
