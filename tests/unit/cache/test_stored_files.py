"""Cached files that a tool reads in place."""

from pathlib import Path

from pruner.cache.storage import Cache
from pruner.config import Settings

KEY = "ab" * 32


def test_file_is_read_in_place_until_evicted():
    settings = Settings(cache_dir="cache")
    assert Cache(settings).get_file(KEY) is None
    path = Cache(settings).put_file(KEY, b"content")
    assert Path(path).read_bytes() == b"content" and Cache(settings).get_file(KEY) == path
    Cache(settings._replace(cache_size=1)).close()
    assert Cache(settings).get_file(KEY) is None


def test_file_that_others_can_write_is_ignored():
    settings = Settings(cache_dir="cache")
    Path(Cache(settings).put_file(KEY, b"content")).chmod(0o666)
    assert Cache(settings).get_file(KEY) is None
    Path("cache").chmod(0o777)
    assert Cache(settings).put_file(KEY, b"content") is None
