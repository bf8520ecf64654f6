"""Caches actions whose inputs are discovered from a depfile, like ccache's depend mode.

The key of the declared inputs selects a manifest: the dependency lists of earlier runs. The key of
a result adds the paths and the contents of one list. As in ccache, a file that the tool searched
for and did not find is not covered, because no depfile lists it.
"""

import os
from functools import partial

from pruner.engine.action_cache import (
    ACTION_ENTRY,
    ActionCache,
    ActionMetadata,
    CacheEntry,
    EntryKind,
    LazyKey,
)
from pruner.engine.graph.nodes import Action, DepfileArg, OutputArg
from pruner.engine.task import ActionResult
from pruner.formats import depfile

_MANIFEST_ENTRY = EntryKind[list[list[str]]]("manifest")
_MAX_DEPENDENCY_LISTS = 8


async def find_result(action: Action, cache: ActionCache) -> CacheEntry[ActionMetadata] | None:
    """Return the entry of an earlier run of `action` whose dependencies have the same contents."""
    compute_key = partial(cache.keys.compute_depfile_key, action)
    for dependencies in cache.get_metadata(_MANIFEST_ENTRY, compute_key) or ():
        if entry := await cache.get_result(ACTION_ENTRY, partial(compute_key, dependencies)):
            return entry
    return None


def record_dependencies(
    action: Action, result: ActionResult, cache: ActionCache, workspace_root: str
) -> LazyKey:
    """Add the dependencies in the depfile of `result` to the manifest. Return the result's key."""
    outputs = [arg for arg in action.args if isinstance(arg, OutputArg)]
    index = [isinstance(arg, DepfileArg) for arg in outputs].index(True)
    content = (result.artifact, *result.secondary_artifacts)[index].read()
    # Files in the workspace are declared inputs, which the key already covers.
    dependencies = [
        path
        for path in depfile.parse_prerequisites(os.fsdecode(content))
        if not path.startswith(f"{workspace_root}/")
    ]
    compute_key = partial(cache.keys.compute_depfile_key, action)

    def update_manifest() -> list[list[str]]:
        manifest = cache.get_metadata(_MANIFEST_ENTRY, compute_key) or ()
        others = (paths for paths in manifest if paths != dependencies)
        return [dependencies, *others][:_MAX_DEPENDENCY_LISTS]

    cache.put_metadata(_MANIFEST_ENTRY, compute_key, update_manifest)
    return partial(compute_key, dependencies)
