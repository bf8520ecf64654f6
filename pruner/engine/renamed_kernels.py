"""Detects a device link whose inputs differ from its last ones only in OpenMP kernel names.

The comparison disassembles bitcode, which is too slow for every link. So a link only stores its
new OpenMP inputs in the local cache, and a traced link or `pruner explain` compares them later.
"""

from collections.abc import Sequence
from contextlib import suppress

from pruner.cache import entry
from pruner.cache.storage import Cache
from pruner.engine.graph.nodes import Artifact
from pruner.errors import FallbackError
from pruner.formats.device import openmp_names
from pruner.formats.region import Region


def store_inputs(inputs: Sequence[Artifact], previous_digests: Sequence[str], cache: Cache) -> None:
    """Store each payload in `inputs` that has OpenMP kernels and is not in `previous_digests`."""
    for artifact in inputs:
        if artifact.role == "payload" and artifact.digest not in previous_digests:
            with suppress(FallbackError):
                if openmp_names.PREFIX.encode() in (content := artifact.read()):
                    cache.put_metadata(_compute_key(artifact.digest), content)


def load_changed_inputs(
    inputs: Sequence[Artifact], previous_digests: Sequence[str], cache: Cache
) -> list[tuple[bytes, bytes]]:
    """Return the old and new content of each changed input, or [] unless all of them are stored."""
    if len(inputs) != len(previous_digests):
        return []
    pairs = []
    for artifact, digest in zip(inputs, previous_digests, strict=True):
        if artifact.digest != digest:
            if not (content := cache.get_metadata(_compute_key(digest))):
                return []
            try:
                pairs.append((content, artifact.read()))
            except FallbackError:
                return []
    return pairs


def differ_only_in_names(pairs: Sequence[tuple[bytes, bytes]]) -> bool:
    """Return True if `pairs` is not empty, and only kernels' inodes and lines differ in each."""
    from pruner.formats.isolation import map_in_subprocess

    return bool(pairs) and all(result is True for result in map_in_subprocess(_is_renamed, pairs))


def _is_renamed(pair: tuple[bytes, bytes]) -> bool:
    from pruner.formats.device.registry import open_code

    old, new = (open_code(Region(content)) for content in pair)
    return old.read_module() != new.read_module() and (
        list(old.strip_code(True, False)) == list(new.strip_code(True, False))
    )


def _compute_key(digest: str) -> str:
    return entry.compute_key("OpenMP payload", digest)
