"""Show, trim or clear the cache. Only pruner's own entries are ever deleted."""

import argparse
import os

from pruner import config
from pruner.cache import statistics
from pruner.cache.local_storage import LocalStorage
from pruner.cli.parser import add_format_option
from pruner.cli.render import text
from pruner.cli.serializers.cache import serialize_usage

EXAMPLE = "pruner cache trim --size 1G"
# Lower than for the setting, because a script may pass an exact byte count.
_MIN_UNITLESS_SIZE = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "trim", "clear"), default="show")
    parser.add_argument("--size", help="size to trim to; default: the cache_size setting")
    parser.add_argument("--shared", action="store_true", help="use the remote cache directory")
    add_format_option(parser)


def run_command(options: argparse.Namespace) -> int:
    settings, _ = config.load_settings()
    if options.shared and (not settings.shared or "://" in settings.shared):
        raise config.SettingsError("--shared: the `shared` setting is not a directory")
    if options.shared and settings.shared_read_only and options.action != "show":
        raise config.SettingsError("--shared: the remote cache is read-only")
    try:
        max_size = settings.cache_size
        if options.size:
            max_size = config.parse_cache_size(options.size, _MIN_UNITLESS_SIZE)
    except ValueError as error:
        raise config.SettingsError(f"--size: {error}") from None
    storage = LocalStorage(settings.shared if options.shared else settings.cache_dir)
    if options.action != "show" and os.path.isdir(storage.root):
        remaining_size = storage.trim_to_size(max_size if options.action == "trim" else 0)
        if not options.shared:
            with statistics.edit_counters(storage.root) as counters:
                counters[statistics.CACHE_SIZE_BYTES] = remaining_size
    files = storage.list_files()
    size = sum(file.size for file in files)
    if options.format == "json":
        text.print_json(serialize_usage(storage.root, len(files), size, max_size))
    else:
        usage = f"{text.format_size(size)} of {text.format_size(max_size)}"
        text.print_table([("directory", storage.root), ("entries", len(files)), ("size", usage)])
    return 0
