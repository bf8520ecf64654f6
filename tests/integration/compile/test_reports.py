"""`pruner explain` and `pruner profile` describe compiles."""

import json
import re

import pytest

from tests.support.compiles import KERNEL_TEMPLATE, NEW_DRIVER, format_large_header

KERNEL_SOURCE = KERNEL_TEMPLATE + "void run(int *out) { kernel<struct K>([=] { *out = 1; }); }\n"
COMPILE = ["icpx", "-fsycl", "-c", "a.cpp", "-o", "a.o"]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("fixture", "flags"), [("directory", []), ("directory", [NEW_DRIVER]), ("older_directory", [])]
)
def test_explain_changes_no_file(request, fixture, flags):
    directory = request.getfixturevalue(fixture)
    command = [*COMPILE, "-MD", "-MF", "a.d", *flags]
    directory.write_file("a.cpp", KERNEL_SOURCE)
    directory.run_pruner(*command)
    for name in ("a.o", "a.d"):
        directory.write_file(name, "previous content")
    expected = read_files(directory)
    stdout = directory.run_pruner("explain", *command).stdout
    assert re.search(r"Speculative host pass +yes", stdout)
    assert re.search(r"Skipped device pass +no, it needs fast_compile", stdout)
    assert read_files(directory) == expected


def test_explain_and_profile_agree_with_stats(fast_directory):
    fast_directory.write_file("large.h", format_large_header("large"))
    fast_directory.write_file("a.cpp", f'#include "{fast_directory / "large.h"}"\nint a;\n')
    names = ("device_passes_skipped", "pch_uses", "speculation_hits")
    totals = dict.fromkeys(names, 0)
    for _ in range(3):
        explanation = fast_directory.read_json_report("explain", *COMPILE)
        fast_directory.run_pruner(*COMPILE, env={"PRUNER_TRACE": "traces"})
        stats = fast_directory.consume_stats()
        assert [explanation[name] for name in names] == [stats[name] for name in names]
        reasons = {path["reason"] for path in explanation["slow_paths"]}
        assert reasons == set(stats["slow_compile_paths"])
        totals = {name: totals[name] + stats[name] for name in names}
    assert all(totals.values())
    profile = fast_directory.read_json_report("profile", "traces")
    assert totals.items() <= profile["compiles"].items() and not profile["advice"]


def test_explain_reports_errors_and_unhandled_compiles(directory):
    directory.write_file("a.cpp", "int broken = undeclared;\n")
    directory.write_file("a.o", "previous content")
    assert "'undeclared'" in directory.run_pruner("explain", *COMPILE, status=1).stderr
    assert (directory / "a.o").read_text() == "previous content"
    explanation = directory.read_json_report("explain", *COMPILE, "-fstack-usage")
    assert explanation["action"] == "pass" and "unsupported-option" in explanation["reason"]


def test_profile_recommends_fast_compile_beside_links(directory):
    directory.write_file("a.cpp", "int a;\n")
    directory.env["PRUNER_TRACE"] = "traces"
    directory.run_pruner(*COMPILE)
    (path,) = (directory / "traces").iterdir()
    document = json.loads(path.read_text())
    for event in document["traceEvents"]:
        event["dur"] = 2_000_000
    path.write_text(json.dumps(document))
    directory.link_with_pruner("-shared", directory.compile_minimal_kernel(1))
    report = " ".join(directory.run_pruner("profile", "traces").stdout.split())
    assert report.startswith("1 compile, 6.0 s in passes") and " 1 link, " in report
    assert "device passes of 1 compile with no kernel, which took 2.0 s" in report
