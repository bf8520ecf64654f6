"""A precompiled header is used only where it means what its headers would have meant."""

import os
import signal

import pytest

from pruner.util.processes import list_children
from tests.support.build_directory import PRUNER, wait_until
from tests.support.compiles import KERNEL_TEMPLATE, format_large_header

COMMON_HEADER = """\
#ifndef SCALE
#define SCALE 1
#endif
#if __has_include("optional.h")
#define OFFSET 100
#else
#define OFFSET 0
#endif
struct Pair { char first; long second; };
inline int get_scale() { return SCALE + __COUNTER__; }
inline int choose(long) { return 1; }
template <class T> struct Trait { static constexpr int value = 1; };
inline int get_choice() { return choose(0) + Trait<int>::value; }
inline int get_column(int column = __builtin_COLUMN()) { return column; }
inline int locate() { return get_column(); }
"""
USE = """\
int use() { return get_scale() + get_choice() + locate() + sizeof(Pair) + OFFSET + __COUNTER__; }
"""
SOURCE = f"#include <common.h>\n{USE}"


@pytest.fixture
def project(fast_directory):
    """A directory in which `common.h` is on the include path."""
    fast_directory.write_file("include/common.h", format_large_header("common", COMMON_HEADER))
    fast_directory.write_file("a.cpp", SOURCE)
    (fast_directory / "first").mkdir()
    fast_directory.env["CPATH"] = f"{fast_directory / 'first'}:{fast_directory / 'include'}"
    return fast_directory


@pytest.fixture
def precompiled_project(project):
    for _ in range(2):
        project.compile_with_pruner()
    assert project.consume_counters()["pch_builds"] == 1
    return project


def test_sources_share_a_pch_through_different_headers(precompiled_project):
    project = precompiled_project
    project.write_file(
        "b.h", "#pragma once\n#define LOCAL 2\n#include <common.h>\nint b = LOCAL;\n"
    )
    project.write_file("b.cpp", f'#include "b.h"\n{USE}')
    flags = ["-MD", "-MF", "b.d"]
    project.compile_with_stock(*flags, source="b.cpp")
    expected_depfile = (project / "b.d").read_text()
    assert project.compare_with_stock(*flags, source="b.cpp")["pch_uses"] == 1
    assert (project / "b.d").read_text() == expected_depfile
    counters = project.compare_with_stock()
    assert (counters["pch_uses"], counters["speculation_hits"]) == (1, 1)


def test_text_before_the_include_prevents_the_pch(precompiled_project):
    for text in [
        "#define SCALE 2",
        "#pragma pack(1)",
        "inline int choose(int) { return 2; }",
        "template <class T> struct Trait; template <> struct Trait<int> { enum { value = 2 }; };",
        "#if __COUNTER__\n#endif",
        "#ifdef OFFSET\n#define EARLY 1\n#else\n#define EARLY 0\n#endif",
    ]:
        tail = "int early = EARLY;\n" if "EARLY" in text else ""
        precompiled_project.write_file("a.cpp", f"{text}\n{SOURCE}{tail}")
        assert precompiled_project.compare_with_stock()["pch_uses"] == 0, text


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("include/common.h", "return 1;", "return 2;"),
        ("include/common.h", "OFFSET 0", "OFFSET 1"),
        ("include/common.h", "{ return get_column(); }", "{  return get_column();}"),
        ("first/common.h", "return 1;", "return 2;"),
        ("include/optional.h", "", ""),
    ],
    ids=["token", "macro", "column", "shadowing", "has-include"],
)
def test_changed_header_invalidates_the_pch(precompiled_project, path, old, new):
    project = precompiled_project
    header = project / "include/common.h"
    status = header.stat()
    project.write_file(path, header.read_text().replace(old, new))
    os.utime(project / path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert project.compare_with_stock()["pch_uses"] == 0
    assert project.compare_with_stock(count=2)["pch_uses"] == 1


def test_changed_flag_invalidates_the_pch(precompiled_project):
    assert precompiled_project.compare_with_stock("-DSCALE=3")["pch_uses"] == 0


@pytest.mark.parametrize(
    "text",
    [
        "const char *base_file = __BASE_FILE__;",
        "int level = __INCLUDE_LEVEL__;",
        '#pragma push_macro("SCALE")',
        "#pragma GCC visibility push(hidden)",
        '#pragma clang section text="custom"',
    ],
)
def test_header_with_state_outside_the_pch_is_not_precompiled(project, text):
    project.write_file("include/common.h", format_large_header("common", COMMON_HEADER + text))
    assert project.compare_with_stock(count=3)["pch_uses"] == 0


@pytest.mark.parametrize(
    ("header_text", "source_text", "pch_use_count"),
    [
        ("inline void warn() { int unused; }", "", 1),
        ("inline void warn() { int unused; }", "void call() { int unused; }", 1),
        ("#warning old header", "", 1),
        ("template <class T> void warn(T value) { value == 1; }", "void call() { warn(1); }", 1),
        ("class Holder { int unused; public: void define(); };", "void Holder::define() {}", 0),
    ],
    ids=["parsed", "both", "preprocessed", "instantiated", "private-field"],
)
def test_warnings_in_headers_appear_and_fail_with_werror(
    project, header_text, source_text, pch_use_count
):
    header = format_large_header("common", COMMON_HEADER + header_text)
    project.write_file("include/common.h", header)
    project.write_file("include/route.h", "#include <common.h>\n")
    project.write_file("a.cpp", f"#include <route.h>\n{USE}")
    project.write_file("b.h", "\n\n#include <common.h>\n")
    project.write_file("b.cpp", f'\n#include "b.h"\n#include <route.h>\n{USE}{source_text}')
    for flags, status in ((["-Wall"], 0), (["-Wall", "-Werror"], 1)):
        for _ in range(2):
            project.compile_with_pruner(*flags)
        project.consume_counters()
        expected = project.compile_with_stock(*flags, source="b.cpp")
        actual = project.compile_with_pruner(*flags, source="b.cpp")
        assert (actual.status, actual.object_bytes) == (status, expected.object_bytes)
        # Stock prints each warning in both passes, and stops at the first pass that fails.
        assert actual.stderr * (2 - status) == expected.stderr != ""
        assert project.consume_counters()["pch_uses"] == (0 if status else pch_use_count)


def test_unguarded_and_pragma_once_headers_are_precompiled(project):
    project.write_file("include/once.h", "#pragma once\nstruct Once { int field; };\n")
    includes = "#include <assert.h>\n#include <once.h>\n#include <cassert>\n#include <common.h>\n"
    check = "#include <once.h>\nvoid check(Once once) { assert(once.field); }\n"
    project.write_file("a.cpp", includes + check)
    assert project.compare_with_stock(count=3)["pch_uses"] == 1


def test_unguarded_header_with_other_tokens_is_not_precompiled(project):
    project.write_file("include/step.h", "__attribute__((used)) static int NAME = __LINE__;\n")
    project.write_file("a.cpp", f"#define NAME first\n#include <step.h>\n{SOURCE}")
    assert project.compare_with_stock(count=3)["pch_uses"] == 0


def test_kernel_name_in_a_header_keeps_its_meaning(project):
    launch = "inline void launch(int *out) { kernel<struct Name>([=] { *out = 1; }); }"
    header = format_large_header("common", f"{KERNEL_TEMPLATE}{launch}")
    project.write_file("include/common.h", header)
    project.write_file("a.cpp", "#include <common.h>\n")
    for _ in range(2):
        project.compile_with_pruner()
    project.write_file("a.cpp", "#include <common.h>\nauto *pointer = launch;\n")
    assert project.compare_with_stock()["pch_uses"] == 0


def test_concurrent_compiles_build_one_pch(project):
    expected = project.compile_with_stock().object_bytes
    project.compile_with_pruner()
    argv = [PRUNER, "icpx", "-fsycl", "-c", "a.cpp", "-o"]
    processes = [project.start(*argv, f"{index}.o") for index in range(4)]
    assert [process.communicate() for process in processes] == [("", "")] * 4
    assert {(project / f"{index}.o").read_bytes() for index in range(4)} == {expected}
    assert project.consume_counters()["pch_builds"] == 1


@pytest.mark.parametrize("kills_pruner", [False, True], ids=["compiler", "pruner"])
def test_killed_pch_build_is_repeated(project, kills_pruner):
    slow_constant = "constexpr int count() { int n = 0; while (n < 200000) ++n; return n; }\n"
    text = f"{COMMON_HEADER}{slow_constant}static_assert(count());"
    project.write_file("include/common.h", format_large_header("common", text))
    project.compile_with_pruner()
    process = project.start(PRUNER, "icpx", "-fsycl", "-c", "a.cpp")
    wait_until(lambda: kill_pch_build(process, kills_pruner))
    process.communicate()
    assert process.returncode == (-signal.SIGKILL if kills_pruner else 0)
    assert project.consume_counters()["pch_builds"] == 0
    project.env["TMPDIR"] = str(project.path)
    project.temporary_directory = project / "first"
    assert project.compare_with_stock(count=2)["pch_uses"] == 1


def kill_pch_build(process, kills_pruner):
    for pid in list_children(process.pid):
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                is_build = b"-emit-pch" in file.read()
        except OSError:
            continue
        if is_build:
            if kills_pruner:
                process.kill()
            os.kill(pid, signal.SIGKILL)
            return True
    return False


def test_damaged_or_evicted_pch_gives_stocks_object(precompiled_project):
    project = precompiled_project
    pch = max(project.cache_directory.glob("*/*"), key=lambda path: path.stat().st_size)
    pch.write_bytes(pch.read_bytes()[:1000])
    assert project.compare_with_stock()["pch_uses"] == 0
    pch.unlink()
    assert project.compare_with_stock(count=2)["pch_builds"] == 1


def test_small_cache_gets_no_pch(project):
    counters = project.compare_with_stock(count=2, env={"PRUNER_CACHE_SIZE": "2M"})
    assert (counters["pch_builds"], counters["cache-too-small"]) == (0, 1)
