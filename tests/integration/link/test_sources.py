"""Links that also compile sources, and `-v`."""

import os
import pty
import shutil

import pytest

from fixtures.objects import SOURCE_DIRECTORY
from tests.support.build_directory import (
    BOTH_MODES,
    NO_RDC,
    PRUNER,
    consume_traced_jobs,
    read_kernel_images,
)

NEW_DRIVER = "--offload-new-driver"


def write_source(build_directory, number, name=None):
    name = name or f"k{number}.cpp"
    text = (SOURCE_DIRECTORY / "sample/bare.cpp").read_text()
    (build_directory / name).write_text(f"#define NUMBER {number}\n{text}")
    return name


@BOTH_MODES
def test_source_among_objects_matches_stock(each_build_directory, mode):
    build_directory = each_build_directory
    main = shutil.copy(SOURCE_DIRECTORY / "sample/main.cpp", build_directory.path)
    shutil.copy(SOURCE_DIRECTORY / "sample/sample.hpp", build_directory.path)
    program_output = build_directory.assert_same_as_stock(
        *mode,
        main,
        build_directory.compile_sycl_object("queue"),
        build_directory.compile_sycl_object("basic"),
        build_directory.compile_host_object("plain"),
    )
    assert "sine: 909" in program_output


@pytest.mark.parametrize("flags", [[], [NO_RDC], [NEW_DRIVER]], ids=["rdc", "no-rdc", "new driver"])
def test_sources_and_objects_keep_their_order(build_directory, flags):
    compile_flags = flags if NEW_DRIVER in flags else []
    library = build_directory.create_archive(
        "libk.a", build_directory.compile_minimal_kernel(6, *compile_flags)
    )
    inputs = [
        *(
            build_directory.compile_minimal_kernel(1, *compile_flags),
            write_source(build_directory, 2),
            build_directory.compile_minimal_kernel(3, *compile_flags),
            build_directory.compile_host_object("plain"),
        ),
        *(
            "-x",
            "c++",
            write_source(build_directory, 4, "k.txt"),
            "-x",
            "none",
            build_directory.compile_minimal_kernel(5, *compile_flags),
            library,
        ),
    ]
    args = [*flags, "-fsycl-device-code-split=off", "-fPIC", "-shared", *inputs]
    build_directory.assert_same_as_stock(*args, run=False)
    assert sum(len(image[1]) for image in read_kernel_images(build_directory / "pruned")) >= 5
    build_directory.link_with_pruner(*args)
    assert build_directory.consume_stats()["back_end_jobs"] == 0


def test_sources_compile_in_parallel(build_directory):
    args = ["-fPIC", "-shared", write_source(build_directory, 1), write_source(build_directory, 2)]
    build_directory.link_with_stock(*args)
    build_directory.link_with_pruner(*args, env={"PRUNER_TRACE": "traces", "PRUNER_JOBS": "2"})
    assert read_kernel_images(build_directory / "pruned") == read_kernel_images(
        build_directory / "stock"
    )
    first, second, *_ = (
        job for job in consume_traced_jobs(build_directory / "traces") if job["name"] == "clang"
    )
    assert (first["args"]["unit"], second["args"]["unit"]) == ("k1.cpp", "k2.cpp")
    assert first["tid"] != second["tid"]


def test_debug_info_records_user_command_and_auxiliary_outputs_match_stock(build_directory):
    flags = ["-g", "-O2", "-MD", "-fPIC", "-shared", "-L", ".", "-Wl,-rpath,/a b,-z,now"]
    args = [
        *flags,
        write_source(build_directory, 1),
        build_directory.compile_minimal_kernel(2),
        write_source(build_directory, 3),
    ]

    def link_and_describe_outputs(link):
        link(*args, out="out")
        producers = build_directory.run("readelf", "--debug-dump=info", "out").stdout.splitlines()
        names = sorted(path.name for path in build_directory.path.iterdir())
        dependencies = [
            arg for arg in (build_directory / "out.d").read_text().split() if "/tmp/" not in arg
        ]
        (build_directory / "out.d").unlink()
        return (
            [line.partition("Intel")[2] for line in producers if "bare2.o" in line],
            names,
            dependencies,
        )

    stock = link_and_describe_outputs(build_directory.link_with_stock)
    assert link_and_describe_outputs(build_directory.link_with_pruner) == stock and stock[0]


def test_last_source_writes_a_shared_depfile(build_directory):
    # The first source takes longer, so it would finish last.
    (build_directory / "first.cpp").write_text("#include <regex>\n")
    (build_directory / "last.cpp").write_text("")
    args = ["-MD", "-fPIC", "-shared", "first.cpp", "last.cpp"]
    build_directory.link_with_pruner(*args, out="out", env={"PRUNER_JOBS": "4"})
    assert (build_directory / "out.d").read_text().split()[:2] == ["out:", "last.cpp"]


def test_diagnostics_match_stock_in_order(build_directory):
    for name in ("a", "b"):
        (build_directory / f"{name}.cpp").write_text(f"int {name}() {{}}\n")
    (build_directory / "bad.cpp").write_text("int c() { return absent; }\n")
    for sources, status in ((["a.cpp", "bad.cpp"], 1), (["a.cpp", "b.cpp"], 0)):
        stock = build_directory.link_with_stock("-shared", *sources, status=status)
        assert (
            build_directory.link_with_pruner("-shared", *sources, status=status).stderr
            == stock.stderr
            != ""
        )


@pytest.mark.parametrize(("flags", "has_color"), [([], True), (["-fno-color-diagnostics"], False)])
def test_diagnostics_have_color_on_terminal(build_directory, flags, has_color):
    (build_directory / "a.cpp").write_text("int a() {}\n")
    parent_fd, child_fd = pty.openpty()
    env = {"TERM": "xterm", "NO_COLOR": ""}
    build_directory.run(
        PRUNER, "icpx", "-fsycl", *flags, "-shared", "a.cpp", stderr=child_fd, env=env
    )
    assert (b"\x1b[0;1;35mwarning" in os.read(parent_fd, 1 << 16)) == has_color


def test_verbose_prints_the_jobs_that_run(each_build_directory):
    args = [
        "-v",
        NO_RDC,
        "-shared",
        each_build_directory.compile_minimal_kernel(1),
        each_build_directory.compile_host_object("plain"),
    ]
    each_build_directory.assert_same_as_stock(*args, run=False)
    cold_stderr = each_build_directory.link_with_pruner(*args, env={"PRUNER_CACHE": "0"}).stderr
    assert (
        "InstalledDir: " in cold_stderr
        and cold_stderr.count("/llvm-spirv ") == 1
        and "pruner-mask" not in cold_stderr
    )
    (linker,) = (
        line
        for line in each_build_directory.link_with_pruner(*args).stderr.splitlines()
        if line[:1] == " "
    )
    assert " bare1.o plain.o " in linker
