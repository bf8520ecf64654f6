"""Serializes the JSON report of `pruner config`."""

from collections.abc import Mapping

from pruner.cli.serializers import JsonObject
from pruner.config import Settings


def serialize_config(
    path: str, slurm_job: str | None, settings: Mapping[str, JsonObject]
) -> JsonObject:
    """Return the report. `settings` is the result of `serialize_settings`."""
    return {"version": 1, "file": path, "slurm_job": slurm_job or None, "settings": settings}


def serialize_settings(settings: Settings, origins: Mapping[str, str]) -> dict[str, JsonObject]:
    """Return each setting's value and origin by its key. The caller redacts secrets first."""
    values = {
        "disable": settings.disable,
        "strict": settings.strict,
        "lean": settings.lean,
        "fast_compile": settings.fast_compile,
        "jobs": settings.jobs,
        "cluster": settings.cluster,
        "cache": settings.cache,
        "cache_dir": settings.cache_dir,
        "cache_size": settings.cache_size,
        "shared": settings.shared,
        "shared_read_only": settings.shared_read_only,
        "shared_token": settings.shared_token,
        "shared_timeout": settings.shared_timeout,
        "trace": settings.trace,
        "debug": settings.debug,
        "log_file": settings.log_file,
    }
    return {
        key: {"value": value, "origin": origins.get(key, "default")}
        for key, value in values.items()
    }
