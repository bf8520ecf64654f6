"""Records the keys and the costs of the last build of an output.

`pruner explain` compares the keys to explain a miss. The next link uses the costs to order its
tasks and to reserve memory.
"""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypedDict

from pruner.cache import entry
from pruner.engine.action_cache import ActionCache, EntryKind
from pruner.engine.graph.nodes import Action, Node
from pruner.engine.keys import CacheKey
from pruner.engine.task import ImageLabel
from pruner.util.processes import ProcessResult

# Far more than one link has. Without a limit, the records of renamed kernels would accumulate.
_MAX_COST_RECORDS = 200_000


class _BuildRecord(TypedDict):
    keys: dict[str, Sequence[str]]
    """The fields of each node's `CacheKey`, by node name."""
    costs: dict[str, Sequence[float]]
    """The seconds and the peak memory in bytes of each action, by cost ID."""


_BUILD_LOG_ENTRY = EntryKind[_BuildRecord]("history")


class BuildLog:
    def __init__(self, output: str, action_cache: ActionCache) -> None:
        self._key = CacheKey(inputs=os.path.abspath(output))
        self._action_cache = action_cache
        self._costs: dict[str, Sequence[float]] = {}

    def get_cost(self, action: Action, label: ImageLabel) -> Sequence[float] | None:
        """Return the seconds and the peak memory of the last run of `action` for this image."""
        return self._previous_build["costs"].get(_compute_cost_id(action, label))

    def record_cost(self, action: Action, label: ImageLabel, result: ProcessResult) -> None:
        cost = round(result.elapsed_seconds, 3), result.peak_memory_bytes
        self._costs[_compute_cost_id(action, label)] = cost

    def save_build(self, nodes_by_name: Mapping[str, Node]) -> None:
        """Store the costs, and the keys of `nodes_by_name`. Names must be stable across edits."""

        def make_record() -> _BuildRecord:
            compute_key = self._action_cache.keys.compute_key
            previous_costs = self._previous_build["costs"].items()
            costs = [item for item in previous_costs if item[0] not in self._costs]
            return {
                "keys": {name: compute_key(node) for name, node in nodes_by_name.items()},
                "costs": dict([*costs, *self._costs.items()][-_MAX_COST_RECORDS:]),
            }

        self._action_cache.put_metadata(_BUILD_LOG_ENTRY, lambda: self._key, make_record)

    def explain_miss(self, name: str, node: Node) -> str:
        """Return which parts of the key of `node` differ from the key last saved as `name`."""
        previous_key = self._previous_build["keys"].get(name)
        if previous_key is None:
            return "not built for this output before"
        key = self._action_cache.keys.compute_key(node)
        previous_parts = CacheKey(*previous_key).get_parts()
        changed = [part for part, value in key.get_parts().items() if value != previous_parts[part]]
        return f"{', '.join(changed)} changed" if changed else "evicted or damaged"

    @cached_property
    def _previous_build(self) -> _BuildRecord:
        record = self._action_cache.get_metadata(_BUILD_LOG_ENTRY, lambda: self._key)
        return record or {"keys": {}, "costs": {}}


def _compute_cost_id(action: Action, label: ImageLabel) -> str:
    """Return an identifier of `action` on one image that is stable across edits."""
    kernel = min(label.kernels, default="")
    return entry.compute_digest(action.name, label.unit, label.target, label.device, kernel)[:16]
