"""Parses the output of `-###`, and detects the toolchain from its banner."""

import pytest

from pruner.errors import FallbackError
from pruner.toolchain.detection import Capabilities
from pruner.toolchain.job_list import parse_job_list


@pytest.mark.parametrize(
    ("banner", "expected"),
    [
        ("Intel(R) oneAPI DPC++/C++ Compiler 2025.1.1 (x)", ("intel", (2025, 1), Capabilities())),
        (
            "Intel(R) oneAPI DPC++/C++ Compiler 2025.3.2 (x)",
            ("intel", (2025, 3), Capabilities(removes_output_on_any_failure=True)),
        ),
        (
            "Debian clang version 19.1.7 (3)",
            ("llvm", (19,), Capabilities(runs_lto_in_device_linkers=False)),
        ),
        ("flang-new version 21.1.0", ("llvm", (21,), Capabilities())),
        ("Other compiler 1.0", ("unknown", (), Capabilities())),
    ],
)
def test_toolchain_is_detected_from_banner(banner, expected):
    assert parse_job_list(f"{banner}\n", []).toolchain == expected


def test_jobs_are_unquoted_and_separated_from_diagnostics():
    output = 'Target: x\nwarning: w\n (in-process)\n "cc" "a \\"b\\"" "" "c\nd"\n "ld" "\\$e"'
    job_list = parse_job_list(output, [])
    assert job_list.jobs == [["cc", 'a "b"', "", "c\nd"], ["ld", "$e"]]
    assert job_list.diagnostics == "warning: w\n"


def test_command_in_unknown_format_falls_back():
    with pytest.raises(FallbackError, match='unknown-job: "tool"'):
        parse_job_list(' "tool" unquoted\n', [])
