"""Show each setting with its value and origin. Secrets are redacted."""

import argparse
import os
import re

from pruner import config
from pruner.cli.parser import add_format_option
from pruner.cli.render import text
from pruner.cli.serializers.config import serialize_config, serialize_settings
from pruner.util import resources

EXAMPLE = "PRUNER_JOBS=4 pruner config"

# With a `?` before an `@`, the password cannot be distinguished from the query.
_SECRET_PATTERN = r"(?<=://).*\?.*@.*|(?<=://).*(?=@)|(?<=\?).*"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_format_option(parser)


def run_command(options: argparse.Namespace) -> int:
    settings, origins = config.load_settings()
    redacted = settings._replace(
        shared=re.sub(_SECRET_PATTERN, "(hidden)", settings.shared),
        shared_token=settings.shared_token and "(hidden)",
    )
    rows = serialize_settings(redacted, origins)
    path, slurm_job_id = config.get_settings_path(), resources.get_slurm_job_id()
    if options.format == "json":
        text.print_json(serialize_config(path, slurm_job_id, rows))
        return 0
    text.print_line(f"Settings file: {path}{'' if os.path.exists(path) else ' (not found)'}")
    if settings.cluster:
        allocation = f"job {slurm_job_id}" if slurm_job_id else "none, so every job runs here"
        text.print_line(f"Slurm allocation: {allocation}")
    text.print_table(
        (name, _format_value(name, row["value"]), str(row["origin"])) for name, row in rows.items()
    )
    return 0


def _format_value(name: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return (
        text.format_size(value) if name == "cache_size" and isinstance(value, int) else str(value)
    )
