"""`fast_compile` with the real SYCL headers. Each pass takes seconds, so there are few cases."""

import pytest

from tests.support.compiles import KERNEL_TEMPLATE, format_large_header

HEADER = """\
#pragma once
#include <sycl/queue.hpp>
#include <sycl/usm.hpp>
using Queue = sycl::queue;
#define SUBMIT(queue) (queue).single_task
"""
PROGRAM = """\
#include "launch.h"
#include <cstdio>
int main() {
  Queue queue;
  double *value = sycl::malloc_shared<double>(1, queue);
  SUBMIT(queue)([=] { *value = FACTOR * 2.5; }).wait();
  std::printf("%g", *value);
}
"""


def test_kernel_behind_a_macro_gets_both_passes_with_a_pch(fast_directory):
    directory = fast_directory
    directory.write_file("launch.h", HEADER)
    for factor in "12":
        directory.write_file("a.cpp", PROGRAM.replace("FACTOR", factor))
        assert directory.compile_with_pruner().status == 0
    counters = directory.consume_counters()
    assert (counters["device_passes_skipped"], counters["pch_builds"]) == (0, 2)
    directory.write_file("a.cpp", "\n" + PROGRAM.replace("FACTOR", "3"))
    counters = directory.compare_with_stock()
    assert (counters["pch_uses"], counters["speculation_hits"]) == (2, 1)
    directory.link_with_pruner("a.cpp.o")
    assert directory.run_program("pruned") == "7.5"


def test_debug_build_passes_verification(fast_directory):
    directory = fast_directory
    directory.write_file("common.h", format_large_header("common", "struct Unused { int field; };"))
    launch = "void launch(int *out) { kernel<struct Name>([=] { *out = 1; }); }\n"
    directory.write_file("a.cpp", f'#include "{directory / "common.h"}"\n{KERNEL_TEMPLATE}{launch}')
    directory.write_file("b.cpp", f'#include "{directory / "common.h"}"\n#include <cstdio>\n')
    environment = {"PRUNER_FAST_COMPILE": "verify"}
    for source in ["a.cpp", "b.cpp"] * 3:
        result = directory.compile_with_pruner("-g", "-O2", source=source, env=environment)
        assert (result.status, result.stderr) == (0, "")
    counters = directory.consume_counters()
    assert (counters["device_passes_skipped"], counters["pch_uses"]) == (3, 3)


@pytest.mark.parametrize(
    "function",
    [
        "inline int check(int value) { if (value) throw 1; return 0; }",
        "inline int check(int value) { static int total; return total += value; }",
    ],
    ids=["exception", "static-variable"],
)
def test_device_error_in_a_function_of_a_system_header_is_reported(fast_directory, function):
    directory = fast_directory
    directory.write_file("system/declarations.h", format_large_header("declarations"))
    directory.write_file("system/library.h", f"#pragma once\n{function}\n")
    source = f"#include <declarations.h>\n#include <library.h>\n{KERNEL_TEMPLATE}"
    source += "void launch(int *out) { kernel<struct Name>([=] { *out = BODY; }); }\n"
    directory.write_file("a.cpp", source.replace("BODY", "1"))
    flags = ["-isystem", directory / "system"]
    assert directory.compare_with_stock(*flags, count=3)["pch_uses"] == 2
    directory.write_file("a.cpp", source.replace("BODY", "check(*out)"))
    assert directory.compare_with_stock(*flags, status=1)["compiles"] == 1


def test_speculative_device_pass_is_discarded_after_a_header_edit(fast_directory):
    directory = fast_directory
    header = format_large_header("common", "constexpr int value = 1;")
    directory.write_file("common.h", header)
    launch = "void launch(int *out) { kernel<struct Name>([=] { *out = value; }); }\n"
    directory.write_file("a.cpp", f'#include "{directory / "common.h"}"\n{KERNEL_TEMPLATE}{launch}')
    assert directory.compare_with_stock(count=3)["pch_uses"] == 2
    directory.write_file("common.h", header.replace("value = 1", "value = 2"))
    assert directory.compare_with_stock()["pch_uses"] == 0
