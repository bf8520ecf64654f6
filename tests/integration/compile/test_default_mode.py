"""Without `fast_compile`, a compile gives stock's object, diagnostics and status, sooner."""

import os
import pty

import pytest

from fixtures.toolchains import CURRENT_ICPX, OLDER_ICPX, get_amd_flags, get_nvidia_flags
from tests.support.build_directory import PRUNER, consume_traced_jobs
from tests.support.compiles import KERNEL_TEMPLATE, NEW_DRIVER, TWO_TARGETS, CompileDirectory

BOTH_DRIVERS = pytest.mark.parametrize("driver", [[], [NEW_DRIVER]], ids=["legacy", "new"])


def format_source(body="*value += 1;", leading_text=""):
    launch = f"void launch(int *value, long other) {{ kernel<struct Name>([=] {{\n{body}\n}}); }}\n"
    return f"{KERNEL_TEMPLATE}{leading_text}{launch}"


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        (CURRENT_ICPX, []),
        (CURRENT_ICPX, [NEW_DRIVER, TWO_TARGETS]),
        (CURRENT_ICPX, [TWO_TARGETS, "-O0"]),
        (OLDER_ICPX, ["-MD"]),
    ],
    ids=["legacy", "new", "two-targets", "2024"],
)
def test_speculation_is_kept_until_the_captures_change(tmp_path, compiler, flags):
    directory = CompileDirectory(tmp_path, compiler)
    directory.env["PRUNER_JOBS"] = "3"
    directory.write_file("a.cpp", format_source())
    counters = directory.compare_with_stock(*flags)
    assert (counters["compiles"], counters["first-compile"]) == (1, 1)
    directory.write_file("a.cpp", format_source("*value += 2;", leading_text="\n\n// moved\n"))
    assert directory.compare_with_stock(*flags)["speculation_hits"] == 1
    directory.write_file("a.cpp", format_source("*value += other;"))
    counters = directory.compare_with_stock(*flags)
    assert (counters["speculation_hits"], counters["speculation-miss"]) == (0, 1)


@pytest.mark.parametrize("get_flags", [get_nvidia_flags, get_amd_flags])
def test_other_vendors_get_stock_objects(directory, get_flags):
    directory.write_file("a.cpp", format_source())
    assert directory.compare_with_stock(*get_flags(), count=2)["speculation_hits"] == 1


def test_moved_kernel_in_header_keeps_speculation_only_with_ndebug(directory):
    directory.write_file("a.cpp", '#include "kernel.h"\n')
    for line_count, (flags, hit_count) in enumerate([([], 0), ([], 0), (["-DNDEBUG"], 1)]):
        directory.write_file("kernel.h", format_source(leading_text="\n" * line_count))
        assert directory.compare_with_stock(*flags)["speculation_hits"] == hit_count


def test_one_job_slot_prevents_speculation(directory):
    directory.write_file("a.cpp", format_source())
    counters = directory.compare_with_stock(count=2, env={"PRUNER_JOBS": "1"})
    assert (counters["speculation_hits"], counters["no-idle-processor"]) == (0, 1)


@BOTH_DRIVERS
def test_jobserver_without_tokens_prevents_speculation(directory, driver):
    directory.write_file("a.cpp", format_source())
    os.mkfifo(directory / "tokens")
    environment = {"MAKEFLAGS": f"-j2 --jobserver-auth=fifo:{directory / 'tokens'}"}
    counters = directory.compare_with_stock(*driver, count=2, env=environment)
    assert (counters["speculation_hits"], counters["no-idle-processor"]) == (0, 1)


def test_debug_information_records_the_users_command(directory):
    directory.write_file("a.cpp", "int get_value() { return 1; }\n")
    assert directory.compare_with_stock("-g", count=2)["speculation_hits"] == 1


@BOTH_DRIVERS
@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("#warning in every pass\n", 0),
        ("int broken = undeclared;\n", 1),
        ("#ifdef __SYCL_DEVICE_ONLY__\n#error device\n#endif\n", 1),
        ("#ifndef __SYCL_DEVICE_ONLY__\n#error host\n#endif\n", 1),
    ],
    ids=["warning", "error", "device-error", "host-error"],
)
def test_diagnostics_and_status_are_stocks(directory, driver, text, status):
    directory.env["PRUNER_JOBS"] = "3"
    directory.write_file("a.cpp", format_source())
    directory.compile_with_pruner(*driver, TWO_TARGETS)
    directory.write_file("a.cpp", format_source() + text)
    assert directory.compare_with_stock(*driver, TWO_TARGETS, status=status)["compiles"] == 1


def test_failed_compile_removes_previous_object(directory):
    directory.write_file("a.cpp", "int broken = undeclared;\n")
    directory.write_file("a.o", "stale")
    directory.run_pruner("icpx", "-fsycl", "-c", "a.cpp", status=1)
    assert not (directory / "a.o").exists()


def test_diagnostics_on_a_terminal_have_color(directory):
    directory.write_file("a.cpp", "#warning text\n")
    primary_fd, secondary_fd = pty.openpty()
    environment = {"TERM": "xterm", "NO_COLOR": ""}
    directory.run(PRUNER, "icpx", "-fsycl", "-c", "a.cpp", stderr=secondary_fd, env=environment)
    output = os.read(primary_fd, 1 << 16)
    os.close(primary_fd)
    os.close(secondary_fd)
    assert b"\x1b[0;1;35mwarning" in output and b"device link" not in output


@pytest.mark.parametrize("compiler", [CURRENT_ICPX, OLDER_ICPX], ids=lambda each: each.name)
def test_depfile_lists_device_only_headers(tmp_path, compiler):
    directory = CompileDirectory(tmp_path, compiler)
    directory.write_file("device only é.h", "")
    directory.write_file("both.h", "")
    includes = '#include "both.h"\n#ifdef DEVICE\n#include "device only é.h"\n#endif\n'
    directory.write_file("a.cpp", includes.replace("DEVICE", "__SYCL_DEVICE_ONLY__"))
    flags = ["-MMD", "-MP", "-MF", "a.d"]
    directory.compile_with_stock(*flags)
    stock_words = (directory / "a.d").read_text().split()
    directory.compile_with_pruner(*flags)
    depfile = (directory / "a.d").read_text()
    assert set(stock_words) <= set(depfile.split())
    assert " device\\ only\\ é.h\n" in depfile and "\ndevice\\ only\\ é.h:\n" in depfile


def test_trace_has_passes_and_slow_paths(directory):
    directory.write_file("a.cpp", format_source())
    directory.compile_with_pruner(env={"PRUNER_TRACE": str(directory / "traces")})
    (trace,) = (directory / "traces").iterdir()
    assert '"first-compile"' in trace.read_text()
    passes = [job["args"]["pass"] for job in consume_traced_jobs(directory / "traces")]
    assert passes == ["device pass", "host pass", "bundle"]
