"""Serializes the JSON report of `pruner cache`."""

from pruner.cli.serializers import JsonObject


def serialize_usage(directory: str, entry_count: int, size: int, max_size: int) -> JsonObject:
    """Return the report. `size` and `max_size` are in bytes."""
    return {
        "version": 1,
        "folder": directory,
        "entries": entry_count,
        "bytes": size,
        "limit": max_size,
    }
