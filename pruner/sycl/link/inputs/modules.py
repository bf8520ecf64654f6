"""Reads module summaries, and caches them by content digest so that a relink parses no bitcode."""

import json
from collections.abc import Iterable
from functools import cache

from pruner.cache import entry
from pruner.cache.storage import Cache
from pruner.engine.graph.nodes import Artifact
from pruner.formats.device.module import Kernel, ModuleSummary
from pruner.formats.device.registry import open_code
from pruner.formats.region import FormatError, Region
from pruner.payloads import classifier


@cache
def read_module(payload: Artifact, metadata_cache: Cache) -> ModuleSummary | FormatError:
    """Return the summary of `payload`, or the error that prevents reading it."""
    key = entry.compute_key("module", payload.digest)
    if cached_json := metadata_cache.get_metadata(key):
        kernels, defined_symbols, *rest = json.loads(cached_json)
        kernels = (Kernel(name, size, tuple(aspects)) for name, size, aspects, *_ in kernels)
        return ModuleSummary(tuple(kernels), tuple(defined_symbols), *rest)
    try:
        module = classifier.read_module(Region(payload.read()))
    except FormatError as error:
        return error
    metadata_cache.put_metadata(key, json.dumps(module).encode())
    return module


def read_with_requirements(payloads: Iterable[Artifact]) -> list[ModuleSummary]:
    """Return the summaries of the readable `payloads`, with their kernels' sub-group sizes."""
    from pruner.formats.isolation import map_in_subprocess

    results = map_in_subprocess(_read_payload, list(payloads))
    return [module for module in results if isinstance(module, ModuleSummary)]


def _read_payload(payload: Artifact) -> ModuleSummary | None:
    return open_code(Region(payload.read())).analyze_module()
