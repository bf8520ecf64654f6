"""Remove the remote cache's credentials from the environment that child processes inherit."""

import os

_URL_VARIABLE, _TOKEN_VARIABLE = "PRUNER_SHARED", "PRUNER_SHARED_TOKEN"

_removed_variables: dict[str, str] = {}


def remove_from_environment() -> None:
    """Remove the token, and the URL if it has a token or may contain a secret.

    A nested pruner that inherited only the URL would send no token, or the token that its settings
    file has for another server.
    """
    location = os.environ.get(_URL_VARIABLE, "")
    if token := os.environ.pop(_TOKEN_VARIABLE, ""):
        _removed_variables[_TOKEN_VARIABLE] = token
    if resembles_url(location) and (token or "@" in location or "?" in location):
        _removed_variables[_URL_VARIABLE] = os.environ.pop(_URL_VARIABLE)


def resembles_url(text: str) -> bool:
    """Return True if `text` is a URL, even a malformed one, and so may contain a secret."""
    text = text.strip()
    if "://" in text:
        return True
    if text.startswith("//"):
        root = text.lstrip("/").partition("/")[0]
        return not os.path.isdir(f"/{root}")
    first_component = text.partition("/")[0]
    if first_component in ("", ".", "..", "~"):
        return False
    # The rest of a path that starts with `$VAR` or `~user` is checked after expansion.
    checked_text = first_component if text.startswith(("$", "~")) else text
    return ":" in first_component or "@" in checked_text or "?" in checked_text


def get_removed_variables() -> dict[str, str]:
    """Return the removed variables, to forward them to a pruner that a wrapped driver invokes."""
    return _removed_variables


def getenv(name: str) -> str:
    """Return the original value of the variable `name`, even if it has been removed."""
    return os.environ.get(name) or _removed_variables.get(name, "")
