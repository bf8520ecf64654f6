"""The documented setups of ccache and sccache give stock's objects, and notice a new compiler."""

import json
import os
import shutil
import tempfile

import pytest

from fixtures.toolchains import get_install_prefix, get_tool_path
from tests.support.build_directory import PRUNER, wait_until, write_script
from tests.support.compiles import KERNEL_TEMPLATE

DEVICE_HEADER_SOURCE = (
    '#ifdef __SYCL_DEVICE_ONLY__\n#include "device.h"\n#else\n#define VALUE 0\n#endif\n'
    + KERNEL_TEMPLATE
    + "void launch(int *out) { kernel<struct Name>([=] { *out = VALUE; }); }\n"
)


@pytest.fixture(autouse=True)
def ccache_directory(directory):
    directory.env["CCACHE_DIR"] = str(directory.root / "ccache")


@pytest.fixture
def sccache(directory):
    """Run an sccache server on a private Unix socket, and yield the path of its client."""
    program = get_install_prefix("sccache") / "bin/sccache"
    # The path of a Unix socket is limited to 107 bytes.
    with tempfile.TemporaryDirectory() as socket_directory:
        socket_path = f"{socket_directory}/socket"
        directory.env = {k: v for k, v in directory.env.items() if not k.startswith("SCCACHE_")}
        directory.env |= {
            "SCCACHE_SERVER_UDS": socket_path,
            "SCCACHE_DIR": str(directory.root / "sccache"),
        }
        server_env = {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"}
        with directory.start(program, env=server_env) as server:
            try:
                wait_until(lambda: os.path.exists(socket_path))
                yield program
            finally:
                server.kill()


def assert_device_header_edit_is_noticed(directory, launcher):
    """Compile twice with each of two versions of a header that only device code includes."""
    directory.write_file("a.cpp", DEVICE_HEADER_SOURCE)
    objects = set()
    for value in (1, 2):
        directory.write_file("device.h", f"#define VALUE {value}\n")
        expected = directory.compile_with_stock()
        assert [directory.run_compile(launcher) for _ in range(2)] == [expected, expected]
        objects.add(expected.object_bytes)
    assert len(objects) == 2


def test_ccache_setup_notices_device_header(directory):
    assert_device_header_edit_is_noticed(directory, [PRUNER, "ccache", "icpx"])
    assert directory.consume_counters()["compiles"] == 2


def test_sccache_setup_notices_device_header_and_links(directory, sccache):
    assert_device_header_edit_is_noticed(directory, [PRUNER, sccache, "icpx"])
    stats = json.loads(directory.run(sccache, "--show-stats", "--stats-format=json").stdout)
    assert sum(stats["stats"]["cache_hits"]["counts"].values()) == 2
    directory.run_pruner(sccache, "icpx", "-fsycl", "-shared", "a.cpp.o", "-o", "a.so")
    assert directory.consume_counters()["links"] == 1


@pytest.mark.parametrize(
    ("command", "path_order"),
    [
        ("pruner ccache icpx", "compiler"),
        ("ccache pruner icpx", "compiler"),
        ("ccache icpx", "shims compiler"),
        ("icpx", "symlinks shims compiler"),
    ],
)
def test_ccache_notices_compiler_upgrade(directory, command, path_order):
    real_compiler = shutil.which("icpx", path=directory.env["PATH"])
    for name, target in (("shims", PRUNER), ("symlinks", get_tool_path("ccache"))):
        (directory / name).mkdir()
        (directory / name / "icpx").symlink_to(target)
    paths = [str(directory / name) for name in path_order.split()]
    directory.env["PATH"] = ":".join([*paths, directory.env["PATH"]])
    directory.write_file("a.cpp", "int a;\n")
    for version in ("old", "newer"):
        # The option changes the object, but not the preprocessed source.
        script = f'exec {real_compiler} "$@" -ffunction-sections -fdata-sections'
        script = script if version == "newer" else f'exec {real_compiler} "$@"'
        compiler = write_script(directory / "compiler/icpx", script)
        directory.run(compiler, "-c", "a.cpp", "-o", "expected.o")
        for _ in range(2):
            directory.run(*command.split(), "-c", "a.cpp", "-o", "a.o")
            assert (directory / "a.o").read_bytes() == (directory / "expected.o").read_bytes()
    assert "\ncache_miss\t2\n" in directory.run("ccache", "--print-stats").stdout


def test_depend_mode_in_front_of_pruner_needs_a_compiler_check(directory):
    directory.write_file("a.cpp", "int a;\n")
    directory.env["CCACHE_DEPEND"] = "1"
    args = ["icpx", "-MD", "-c", "a.cpp"]
    result = directory.run("ccache", "pruner", *args, status=1)
    assert "put pruner or its shims before ccache" in result.stderr
    directory.run("ccache", "pruner", *args, env={"CCACHE_COMPILERCHECK": "icpx --version"})
    directory.run("pruner", "ccache", *args, "-fsycl")
