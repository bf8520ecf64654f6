"""Actions with several outputs and a depfile, run with a real compiler."""

import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from fixtures.toolchains import CLANG
from pruner.cache.storage import Cache
from pruner.config import Settings
from pruner.engine.context import Reporter, open_context
from pruner.engine.factory import create_action_runner
from pruner.engine.graph.nodes import Action, DepfileArg, InputArg, OutputArg, SourceArg
from pruner.engine.keys import KeyCalculator
from pruner.engine.task import TaskLabel
from pruner.formats.depfile import parse_prerequisites

HEADER = "include é/a #1 $.h"
FLAGS = ("-c", "-I", "include é")


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    Path("include é").mkdir()
    write_source("main.c", '#include "a #1 $.h"\nint f(int a) { return a / VALUE; }\n')
    write_source(HEADER, "#define VALUE 2\n")
    return shutil.which("clang", path=CLANG.env["PATH"])


def write_source(path, text):
    Path(path).write_text(text)
    # The file system's clock must advance past the write before a build starts.
    time.sleep(0.02)


def make_compile_action(compiler, *flags):
    depfile_args = ("-MD", "-MT", "main.o", "-MF", DepfileArg("", ".d"))
    args = (*FLAGS, *flags, SourceArg("main.c"), "-o", OutputArg("", ".o"), *depfile_args)
    return Action(compiler, args)


def run_cached_action(action, before_flush=lambda: None):
    """Return the contents of the outputs of `action`, and True if they came from the cache."""
    settings = Settings(cache_dir=str(Path("cache").resolve()))
    with open_context(settings, Cache(settings), Reporter()) as context:
        runner, scheduler = create_action_runner(context, "main.o")
        is_hit = True

        def build():
            nonlocal is_hit
            is_hit = False
            return runner.run_action(action, TaskLabel("main.c"))

        with closing(scheduler):
            future = runner.get_or_run_action(action, TaskLabel("main.c"), build)
            result = context.loop.run_until_complete(future)
        before_flush()
        context.loop.run_until_complete(context.loop.create_task(runner.action_cache.flush()))
        return [file.read() for file in (result.artifact, *result.secondary_artifacts)], is_hit


def assert_same_as_stock(compiler, *flags, is_hit):
    subprocess.run([compiler, *FLAGS, *flags, "main.c", "-MD", "-o", "main.o"], check=True)
    expected = [Path(name).read_bytes() for name in ("main.o", "main.d")]
    assert run_cached_action(make_compile_action(compiler, *flags)) == (expected, is_hit)


def test_result_depends_on_contents_of_discovered_inputs(compiler):
    assert_same_as_stock(compiler, is_hit=False)
    assert_same_as_stock(compiler, is_hit=True)
    assert parse_prerequisites(Path("main.d").read_text()) == ["main.c", HEADER]
    write_source("include é/nested.h", "#define VALUE 3\n")
    write_source(HEADER, '#include "nested.h"\n')
    assert_same_as_stock(compiler, is_hit=False)
    write_source("include é/nested.h", "#define VALUE 5\n")
    assert_same_as_stock(compiler, is_hit=False)
    write_source(HEADER, "#define VALUE 2\n")
    assert_same_as_stock(compiler, is_hit=True)


def test_key_covers_include_directories(compiler):
    write_source("main.c", "#include <value.h>\n")
    for name in ("first", "second"):
        Path(name).mkdir()
        write_source(f"{name}/value.h", f"int {name};\n")
        assert_same_as_stock(compiler, "-I", name, is_hit=False)
    assert_same_as_stock(compiler, "-I", "first", is_hit=True)


def test_result_is_not_stored_if_dependency_changes_during_build(compiler):
    def edit_header():
        time.sleep(0.02)
        write_source(HEADER, "#define VALUE 7\n")

    run_cached_action(make_compile_action(compiler), before_flush=edit_header)
    assert_same_as_stock(compiler, is_hit=False)


def test_consumer_of_action_with_depfile_is_uncacheable(compiler):
    consumer = Action(compiler, (InputArg("", make_compile_action(compiler)),))
    key = KeyCalculator(Cache(Settings(cache=False))).compute_key(consumer)
    assert key.uncacheable_reason == "clang has undeclared inputs"
