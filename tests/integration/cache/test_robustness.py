"""With a corrupt, full, concurrent or deleted cache, the output equals an uncached link's."""

import os
import random
import shutil
import signal
import time

import pytest

from pruner.cache import entry
from pruner.cache.local_storage import LocalStorage
from pruner.cache.storage import Cache
from pruner.config import Settings
from tests.support.build_directory import NO_RDC, PRUNER, write_script


@pytest.fixture
def link_args(build_directory):
    """The arguments of a link, whose uncached output is in `uncached`."""
    link_args = [
        NO_RDC,
        *build_directory.compile_program(),
        build_directory.compile_sycl_object("groups"),
    ]
    build_directory.link_with_pruner(*link_args, out="uncached", env={"PRUNER_CACHE": "0"})
    assert not build_directory.cache_directory.exists()
    return link_args


def is_same_as_uncached(build_directory, name="pruned"):
    return (build_directory / name).read_bytes() == (build_directory / "uncached").read_bytes()


def test_concurrent_links_succeed_during_eviction(build_directory, link_args):
    build_directory.env["PRUNER_CACHE_SIZE"] = "60K"
    build_directory.link_with_pruner(*link_args)
    links = [
        build_directory.start(PRUNER, "icpx", "-fsycl", *link_args, "-o", f"out{n}")
        for n in range(8)
    ]
    assert [link.communicate() for link in links] == [("", "")] * 8
    assert all(is_same_as_uncached(build_directory, f"out{n}") for n in range(8))
    assert 0 < build_directory.read_json_report("cache")["bytes"] <= 60 << 10


def test_link_succeeds_after_sigkill_at_random_times(build_directory, link_args):
    generator = random.Random(0)
    start = time.monotonic()
    build_directory.link_with_pruner(*link_args)
    duration = time.monotonic() - start
    for _ in range(4):
        shutil.rmtree(build_directory.cache_directory)
        link = build_directory.start(
            PRUNER, "icpx", "-fsycl", *link_args, "-o", "killed", start_new_session=True
        )
        time.sleep(duration * generator.uniform(0.3, 1))
        os.killpg(link.pid, signal.SIGKILL)
        link.communicate()
        build_directory.link_with_pruner(*link_args)
        assert is_same_as_uncached(build_directory)


def test_corrupt_entries_are_rebuilt(build_directory, link_args):
    corruptions = [
        lambda content, _: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content, _: content[: len(content) // 2],
        lambda _, other_content: other_content,
        lambda *_: b"",
    ]
    build_directory.link_with_pruner(*link_args)
    for corrupt in corruptions:
        files = sorted(build_directory.cache_directory.glob("*/*"))
        contents = [file.read_bytes() for file in files]
        for index, file in enumerate(files):
            file.write_bytes(corrupt(contents[index], contents[index - 1]))
        (build_directory.cache_directory / "pruner-ledger.json").write_text("[1")
        build_directory.link_with_pruner(*link_args)
        assert (
            is_same_as_uncached(build_directory)
            and build_directory.consume_stats()["back_end_jobs"] == 3
        )


@pytest.mark.parametrize("error", ["ENOSPC", "EROFS"])
def test_full_or_read_only_disk_gives_warning(build_directory, link_args, error):
    """Mounting a small disk needs privileges, so the writes fail in the process instead."""
    script = (
        "import errno, os, sys, pruner.cli\n"
        "def fail_rename(event, args):\n"
        "    if event == 'os.rename' and str(args[1]).startswith(os.environ['PRUNER_CACHE_DIR']):\n"
        f"        raise OSError(errno.{error}, os.strerror(errno.{error}))\n"
        "sys.addaudithook(fail_rename)\n"
        "sys.exit(pruner.cli.main())"
    )
    result = build_directory.run(
        "python", "-c", script, "icpx", "-fsycl", *link_args, "-o", "pruned"
    )
    cache = build_directory.cache_directory
    expected_stderr = f"pruner: warning: device jobs were not cached: {cache} cannot be written\n"
    assert (
        result.stderr == expected_stderr
        and is_same_as_uncached(build_directory)
        and not list(build_directory.cache_directory.glob("*/*"))
    )


def limit_back_end_output(build_directory, *blocks):
    """Limit run N of `llvm-spirv` to `blocks[N]` 512-byte blocks; return the `-B` option."""
    (build_directory / "limits").write_text("".join(f"{count}\n" for count in blocks))
    write_script(
        build_directory / "tools/llvm-spirv",
        "read blocks < limits; sed -i 1d limits; ulimit -f ${blocks:-unlimited}\n"
        f'exec env --block-signal=XFSZ {build_directory.compiler.get_tool_path("llvm-spirv")} "$@"',
    )
    build_directory.env["PRUNER_JOBS"] = "1"
    return f"-B{build_directory / 'tools'}"


@pytest.mark.parametrize("blocks", [0, 2])
def test_truncated_image_is_rebuilt(build_directory, link_args, blocks):
    build_directory.link_with_pruner(limit_back_end_output(build_directory, blocks), *link_args)
    assert not (build_directory / "limits").read_text() and is_same_as_uncached(build_directory)


@pytest.mark.parametrize("blocks", [0, 2])
def test_image_truncated_twice_is_not_cached(build_directory, link_args, blocks):
    prefix_option = limit_back_end_output(build_directory, blocks, *[0] * 5)
    assert (
        "llvm-spirv could not write"
        in build_directory.link_with_pruner(prefix_option, *link_args, status=2).stderr
    )
    build_directory.link_with_pruner(limit_back_end_output(build_directory), *link_args)
    assert is_same_as_uncached(build_directory)


def test_link_succeeds_when_cache_is_uncreatable_or_deleted(build_directory, link_args):
    build_directory.link_with_pruner(*link_args, env={"PRUNER_CACHE_DIR": "/dev/null/cache"})
    assert is_same_as_uncached(build_directory)
    link = build_directory.start(PRUNER, "icpx", "-fsycl", *link_args, "-o", "pruned")
    while link.poll() is None:
        shutil.rmtree(build_directory.cache_directory, ignore_errors=True)
        time.sleep(0.005)
    stdout, stderr = link.communicate()
    # A deletion in the middle of a write fails that write.
    reason = f"{build_directory.cache_directory} cannot be written"
    assert stderr in ("", f"pruner: warning: device jobs were not cached: {reason}\n")
    assert (link.returncode, stdout) == (0, "") and is_same_as_uncached(build_directory)


def test_metadata_is_ignored_if_writable_by_others(tmp_path):
    settings, key = Settings(cache_dir=str(tmp_path / "cache")), entry.compute_key("recipe")
    Cache(settings).put_metadata(key, b"a command")
    assert Cache(settings).get_metadata(key) == b"a command"
    (file,) = tmp_path.glob("cache/*/*")
    for path in (file, tmp_path / "cache"):
        mode = path.stat().st_mode
        path.chmod(mode | 0o020)
        assert Cache(settings).get_metadata(key) is None
        path.chmod(mode)
    remote_settings = Settings(cache_dir=str(tmp_path / "other"), shared=str(tmp_path / "cache"))
    assert Cache(remote_settings).get_metadata(key) is None


def test_eviction_removes_least_recently_used(tmp_path):
    storage, keys = LocalStorage(str(tmp_path)), [entry.compute_key(str(n)) for n in range(3)]
    for key in keys:
        storage.write(key, b"x" * 100)
    for file in storage.list_files():
        os.utime(file.path, (1, 1))
    storage.mark_used(keys[1])
    assert storage.trim_to_size(150) == 100
    assert [storage.read(key) is not None for key in keys] == [False, True, False]


def test_trim_and_clear_delete_only_pruners_files(build_directory, link_args):
    build_directory.link_with_pruner(*link_args)
    shard = next(path for path in build_directory.cache_directory.iterdir() if path.is_dir())
    foreign_files = [
        build_directory.cache_directory / "notes.txt",
        shard / ("0" * 62),
        shard / "thesis.pruner",
    ]
    for foreign_file in foreign_files:
        foreign_file.write_text("mine")
    total_size = build_directory.read_json_report("cache")["bytes"]
    assert (
        0
        < build_directory.read_json_report("cache", "trim", "--size", str(total_size - 1))["bytes"]
        < total_size
    )
    assert build_directory.read_json_report("cache", "clear")["entries"] == 0
    assert all(foreign_file.exists() for foreign_file in foreign_files)
