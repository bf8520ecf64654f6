"""Compiles reach pruner through shims, wrappers, ccache and commands that also link."""

import pytest

from tests.support.build_directory import CPU_AOT, NO_RDC, PRUNER, assert_same_images, write_script
from tests.support.compiles import KERNEL_TEMPLATE, NEW_DRIVER

SOURCE = KERNEL_TEMPLATE + "void launch(int *out) { kernel<struct Name>([=] { *out = 1; }); }\n"


def test_shim_and_wrapper_compile_like_stock(directory):
    directory.write_file("a.cpp", SOURCE)
    expected = directory.compile_with_stock("-O1")
    (directory / "shims").mkdir()
    (directory / "shims/icpx").symlink_to(PRUNER)
    wrapper = write_script(directory / "mpiicpx", 'exec icpx "$@" -O1')
    assert directory.run_compile([directory / "shims/icpx"], "-O1") == expected
    assert directory.run_compile([PRUNER, wrapper]) == expected
    counters = directory.consume_counters()
    assert (counters["compiles"], counters["speculation_hits"]) == (2, 1)


def test_wrapper_reports_errors_like_stock(directory):
    directory.write_file("a.cpp", "int broken = undeclared;\n")
    wrapper = write_script(directory / "mpiicpx", 'exec icpx "$@"')
    assert directory.run_compile([PRUNER, wrapper]) == directory.compile_with_stock()


@pytest.mark.parametrize(
    ("launcher", "environment"),
    [([PRUNER, "ccache", "icpx"], {}), (["ccache", "icpx"], {"CCACHE_PREFIX": PRUNER})],
    ids=["pruner-first", "prefix"],
)
def test_ccache_misses_run_through_pruner(directory, launcher, environment):
    directory.write_file("a.cpp", SOURCE)
    directory.env |= environment | {"CCACHE_DIR": str(directory / "ccache")}
    expected = directory.compile_with_stock()
    assert [directory.run_compile(launcher) for _ in range(2)] == [expected, expected]
    assert directory.consume_counters()["compiles"] == 1


def test_configured_ccache_prefix_is_kept(directory):
    directory.write_file("a.cpp", SOURCE)
    prefix = write_script(directory / "prefix", 'touch prefix-ran; exec "$@"')
    directory.write_file("ccache/ccache.conf", f"prefix_command = {prefix}\n")
    environment = {"CCACHE_DIR": str(directory / "ccache")}
    assert directory.run_compile([PRUNER, "ccache", "icpx"], env=environment).status == 0
    assert (directory / "prefix-ran").exists()


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        (["a.cpp", "b.cpp"], "multiple-sources"),
        (["a.cpp", "-fstack-usage"], "unsupported-option"),
        (["a.cpp", "-MJ", "entry.json"], "unsupported-option"),
        (["a.cpp", "-fsycl-host-compiler=g++"], "unknown-job"),
    ],
)
def test_unhandled_compile_runs_as_stock_in_strict_mode(directory, args, reason):
    directory.write_file("a.cpp", "int a;\n")
    directory.write_file("b.cpp", "int b;\n")
    assert directory.run_pruner("icpx", "-fsycl", "-c", *args).stderr == ""
    assert (directory / "a.o").exists()
    counters = directory.consume_counters()
    assert (counters["compiles"], counters[reason]) == (0, 1)


def test_invalid_setting_does_not_fail_a_compile(directory):
    directory.write_file("a.cpp", "int a;\n")
    actual = directory.compile_with_pruner(env={"PRUNER_FAST_COMPILE": "maybe"})
    assert actual == directory.compile_with_stock()


def test_missing_source_is_reported_by_the_driver(directory):
    assert directory.compare_with_stock(status=1)["compiles"] == 0


@pytest.mark.parametrize("flags", [[], [NEW_DRIVER]], ids=["legacy", "new"])
def test_command_that_also_links_skips_and_speculates(fast_directory, flags):
    fast_directory.write_file("a.cpp", SOURCE)
    fast_directory.write_file("main.cpp", "int main() {}\n")
    fast_directory.env["PRUNER_JOBS"] = "4"
    fast_directory.link_with_stock(*flags, "a.cpp", "main.cpp")
    for _ in range(2):
        fast_directory.link_with_pruner(*flags, "a.cpp", "main.cpp")
    assert_same_images(fast_directory / "stock", fast_directory / "pruned")
    fast_directory.run_program("pruned")
    counters = fast_directory.consume_counters()
    assert (counters["device_passes_skipped"], counters["speculation_hits"]) == (2, 2)


def test_aot_compile_speculates(directory):
    directory.write_file("a.cpp", SOURCE)
    for _ in range(2):
        assert directory.compile_with_pruner(NO_RDC, CPU_AOT).status == 0
    assert directory.consume_counters()["speculation_hits"] == 1
