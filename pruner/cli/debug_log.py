"""Appends records to the debug log (the `log_file` setting). It is imported only when that is set.

Each record is one line, written by one `write` call on an `O_APPEND` descriptor, so the records of
concurrent processes and threads do not interleave.
"""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from urllib.parse import unquote

from pruner import __version__
from pruner.config import Settings
from pruner.util import log
from pruner.util.text_format import escape_control_characters

_REDACTED = "(hidden)"
_URL_PATTERN = r"\w+://(?:(?P<userinfo>[^/?#]*)@)?[^?]*\??(?P<query>.*)"


class DebugLog:
    def __init__(self, settings: Settings) -> None:
        """Open `settings.log_file`, or raise OSError."""
        # O_NONBLOCK keeps a FIFO without a reader from blocking the link.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
        self._fd = os.open(settings.log_file, flags, 0o600)
        secrets = [settings.shared_token]
        if url := re.fullmatch(_URL_PATTERN, settings.shared):
            userinfo = url["userinfo"] or ""
            secrets += [userinfo, userinfo.partition(":")[2], url["query"]]
        self._secrets = sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True)

    def write_record(self, topic: str, values: tuple[object, ...]) -> None:
        """Append one record. An I/O error is ignored, because the log must not fail a link."""
        timestamp = datetime.now().astimezone().isoformat(timespec="microseconds")
        text = escape_control_characters(" ".join(filter(None, map(self._format_value, values))))
        line = f"[{timestamp} {os.getpid()}] {topic}: {text}\n"
        with suppress(OSError):
            os.write(self._fd, line.encode(errors="backslashreplace"))

    def _format_value(self, value: object) -> str:
        """Return `value` as text. Secrets are redacted before quoting can split them."""
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, Mapping):
            items = ((name, self._format_value(item)) for name, item in value.items())
            return " ".join(f"{name}={shlex.quote(text)}" for name, text in items)
        if isinstance(value, list | tuple):
            return shlex.join(map(self._format_value, value))
        text = str(value)
        for secret in self._secrets:
            text = text.replace(secret, _REDACTED)
        return text


def start_debug_log(settings: Settings) -> None:
    """Install the log as a handler and write its header, or raise OSError."""
    log.handlers.append(DebugLog(settings).write_record)
    system = os.uname()
    log.write_record("version", "pruner", __version__, "Python", sys.version.split()[0])
    log.write_record("system", system.sysname, system.release, system.machine)
    log.write_record("settings", settings)
    log.write_record("directory", os.getcwd())
