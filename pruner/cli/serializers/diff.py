"""Serializes the JSON report of `pruner diff`."""

from collections.abc import Sequence

from pruner.audit.reports.comparison import Comparison, Difference
from pruner.audit.reports.grouping import Growth
from pruner.cli.serializers import JsonObject
from pruner.util.kernel_names import get_source_function


def serialize_comparison(comparison: Comparison, groups: Sequence[Growth] | None) -> JsonObject:
    """Return the report. It has no `groups` key if `groups` is None."""
    old_unneeded_count, new_unneeded_count = comparison.unneeded_images
    document: JsonObject = {
        "version": 1,
        "identical": comparison.identical,
        "lean_only": comparison.lean_only,
        "same_images": comparison.same_images,
        "removed_targets": comparison.removed_targets,
        "added_targets": comparison.added_targets,
        "kernels": [
            _serialize_difference(kernel) | {"function": get_source_function(kernel.name)}
            for kernel in comparison.kernels
        ],
        "images": list(map(_serialize_difference, comparison.images)),
        "unneeded_images": {"old": old_unneeded_count, "new": new_unneeded_count},
    }
    if groups is not None:
        document["groups"] = list(map(_serialize_growth, groups))
    return document


def _serialize_difference(difference: Difference) -> JsonObject:
    return {
        "change": difference.change,
        "file": difference.file,
        "target": difference.target,
        "name": difference.name,
        "old_size": difference.old_size,
        "new_size": difference.new_size,
        "debug_only": difference.debug_only,
        "how": difference.how,
        "same_body": difference.same_body,
        "lean_only": difference.lean_only,
    }


def _serialize_growth(growth: Growth) -> JsonObject:
    return {
        "name": growth.name,
        "old_size": growth.old_size,
        "new_size": growth.new_size,
        "estimated": growth.estimated,
        "children": list(map(_serialize_growth, growth.children)),
    }
