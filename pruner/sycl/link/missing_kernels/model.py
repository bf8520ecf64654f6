"""The record of missing kernels, and the mapping from a kernel to its unit."""

import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from pruner.engine.graph import walk
from pruner.sycl.nodes import Pipeline


class MissingKernels(NamedTuple):
    """Kernels of one unit that reach no image for a target."""

    unit: str
    kernels: tuple[str, ...]
    target: str
    cause: str
    """The reason, as a sentence about one kernel without its subject."""
    if_selected: bool = False
    """True if the kernels are missing only when the linker extracts the unit from its archive."""


def make_unit_lookup(pipeline: Pipeline) -> Callable[[str], str]:
    """Return a function that maps a kernel of `pipeline` to its unit."""

    @cache
    def map_kernels_to_units() -> dict[str, str]:
        payloads = reversed(walk.find_payloads(pipeline.split))
        return {kernel: payload.unit for payload in payloads for kernel in payload.kernels}

    @cache
    def read_unindexed_payloads() -> list[tuple[str, bytes]]:
        # A payload that the link compiled has no kernel list, but its bytes contain the names.
        payloads = walk.find_payloads(pipeline.split)
        return [
            (artifact.unit, artifact.read())
            for artifact in payloads
            if artifact.unit and not artifact.kernels
        ]

    def find_unit(kernel: str) -> str:
        if kernel in map_kernels_to_units():
            return map_kernels_to_units()[kernel]
        matching_units = (
            unit for unit, content in read_unindexed_payloads() if os.fsencode(kernel) in content
        )
        return next(matching_units, pipeline.name)

    return find_unit
