"""Forwards records to the debug log, if the `log_file` setting has installed a handler."""

from collections.abc import Callable

handlers: list[Callable[[str, tuple[object, ...]], None]] = []


def write_record(topic: str, *values: object) -> None:
    """Log `values` under `topic`. Pass them unformatted, so that a disabled log costs no time.

    A list is formatted as a shell command, and a mapping or a named tuple as `name=value` pairs.
    """
    for handler in handlers:
        handler(topic, values)
