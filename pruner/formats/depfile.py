"""Reads and writes the paths of a depfile, in the make syntax that clang and GCC write."""

import re


def parse_prerequisites(text: str) -> list[str]:
    """Return the prerequisites of all rules in `text`, in order and without duplicates."""
    paths: list[str] = []
    for rule in re.split(r"\r?\n", re.sub(r"\\\r?\n", " ", text)):
        prerequisites = re.split(r":(?=[ \t]|$)", rule, maxsplit=1)[1:]
        paths += re.findall(r"(?:\\.|[^ \t])+", "".join(prerequisites))
    return list(dict.fromkeys(map(_unquote_path, paths)))


def quote_path(path: str) -> str:
    return re.sub(r"([ #])", r"\\\1", path).replace("$", "$$")


def _unquote_path(path: str) -> str:
    return re.sub(r"\\([ #])", r"\1", path).replace("$$", "$")
