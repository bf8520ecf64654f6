"""Rewrites the temporary paths in a tool's output, for the cache and for display."""

import os
import re
from collections.abc import Iterable

from pruner.engine.graph.nodes import Artifact, Node
from pruner.util.files import WORKSPACE
from pruner.util.processes import CapturedOutput
from pruner.util.text_format import escape_control_characters

_FILE_NAME_PATTERN = r"/([\w.+-]*\w)"


def join_outputs(logs: Iterable[CapturedOutput]) -> CapturedOutput:
    stdout, stderr = zip(CapturedOutput(), *logs, strict=True)
    return CapturedOutput("".join(stdout), "".join(stderr))


def normalize_paths(
    log: CapturedOutput, inputs: Iterable[tuple[str, Node]], root: str
) -> CapturedOutput:
    """Make the paths below `root` in `log` deterministic. `inputs` pairs paths with their nodes."""
    if not any(root in text for text in log):
        return log
    digests = {path: node.digest for path, node in inputs if isinstance(node, Artifact)}

    def replace_path(match: re.Match[str]) -> str:
        return f"{WORKSPACE}/{digests.get(match[0], 'file')}{os.path.splitext(match[1])[1]}"

    pattern = re.escape(root) + _FILE_NAME_PATTERN
    return CapturedOutput(*(re.sub(pattern, replace_path, text) for text in log))


def format_for_display(
    log: CapturedOutput, payloads: Iterable[Artifact], default_name: str
) -> CapturedOutput:
    """Replace each normalized path in `log` with its payload's unit, or else `default_name`."""
    units = {payload.digest: payload.unit for payload in payloads}

    def replace_path(match: re.Match[str]) -> str:
        digest, suffix = os.path.splitext(match[1])
        return escape_control_characters(units.get(digest) or f"<{default_name}>{suffix}")

    def format_stream(text: str) -> str:
        # A tool may print a string from inside a payload, such as its source file name.
        text = re.sub(r"[^\t\n -~]+", lambda match: escape_control_characters(match[0]), text)
        return re.sub(WORKSPACE + _FILE_NAME_PATTERN, replace_path, text)

    return CapturedOutput(*map(format_stream, log))
