"""Merges the depfiles of the passes of one source."""

import os
import re
from collections.abc import Iterable

from pruner.formats.depfile import parse_prerequisites, quote_path

_END_OF_RULE = re.compile(r"(?<!\\)\n|\Z")


def merge_depfiles(depfile: bytes, others: Iterable[bytes], has_phony_targets: bool) -> bytes:
    """Return `depfile` with the prerequisites that only `others` have."""
    text = os.fsdecode(depfile)
    known = set(parse_prerequisites(text))
    paths = parse_prerequisites(
        os.fsdecode(b"\n".join(other for other in others if other != depfile))
    )
    added = [quote_path(path) for path in paths if path not in known]
    prerequisites = "".join(f" \\\n  {path}" for path in added)
    text = _END_OF_RULE.sub(lambda end: prerequisites + end[0], text, count=1)
    return os.fsencode(text + "".join(f"{path}:\n" for path in added if has_phony_targets))
