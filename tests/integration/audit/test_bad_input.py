"""Corrupt, unsupported and oversized inputs produce an error that names the location."""

import os
import struct
import zipfile

import pytest

from fixtures.toolchains import get_tool_path
from pruner import api
from pruner.cli import parser
from pruner.formats.containers import bundle
from pruner.formats.host import elf
from pruner.formats.isolation import ReaderInternalError, map_in_subprocess
from pruner.formats.region import map_file
from tests.support import samples
from tests.support.audits import list_problem_causes
from tests.support.packages import create_zip


def test_corrupt_member_is_located_and_others_are_reported(build_directory):
    path = samples.compile_sycl("basic", "--offload-new-driver")
    (section,) = elf.ElfFile(map_file(str(path))).get_sections(".llvm.offloading")
    content = bytearray(path.read_bytes())
    struct.pack_into("<Q", content, section.data.start + 8, 1 << 30)
    (build_directory / "k.o").write_bytes(content)
    build_directory.create_archive("libk.a", "k.o", build_directory.compile_sycl_object("basic"))
    (build_directory / "x.whl").write_bytes(
        create_zip({"lib/libk.a": (build_directory / "libk.a").read_bytes()})
    )
    result = build_directory.run_pruner("audit", "x.whl", status=2)
    assert result.stderr.startswith(
        "pruner: error: x.whl: lib/libk.a(k.o): section .llvm.offloading: offload binary: "
        "size 1073741824 runs past the end at offset "
    )
    assert "1  with kernels" in result.stdout and "1  unreadable" in result.stdout


@pytest.mark.parametrize(
    ("triple", "name"),
    [("arm64-apple-macos", "Mach-O"), ("i386-linux", "32-bit")],
)
def test_unsupported_formats_are_never_clean(build_directory, triple, name):
    (build_directory / "a.c").write_text("int a;")
    build_directory.run(get_tool_path("clang-19"), "-target", triple, "-c", "a.c", "-o", "a.o")
    assert f"a.o: not checked: {name}" in build_directory.run_pruner("check", ".", status=2).stdout


def test_directory_scan_reports_only_files_named_like_binaries(build_directory):
    (build_directory / "notes.txt").write_text("not an object")
    (build_directory / "libscript.so").write_text("/* GNU ld script */ GROUP ( libc.so.6 )")
    os.mkfifo(build_directory / "pipe")
    assert list_problem_causes(build_directory.path) == []
    (build_directory / "empty.o").touch()
    (build_directory / "garbage.so").write_bytes(b"\1\2\3")
    (build_directory / "gone.a").symlink_to("nowhere")
    assert list_problem_causes(build_directory.path) == [
        "empty file",
        "in no format that pruner knows",
        "No such file or directory",
    ]
    assert list_problem_causes(build_directory / "notes.txt", build_directory / "pipe") == [
        "in no format that pruner knows",
        "not a regular file",
    ]


def test_symlink_loops_terminate_and_files_count_once(build_directory):
    (build_directory / "lib").mkdir()
    build_directory.compile_sycl_object("basic", out="lib/k.o")
    (build_directory / "lib/up").symlink_to("..")
    (build_directory / "again.o").symlink_to("lib/k.o")
    (build_directory / "self").symlink_to("self")
    assert [unit.file for unit in api.scan([build_directory.path]).units] == [
        str(build_directory / "lib/k.o")
    ]


def test_nesting_depth_is_limited(build_directory):
    wheel, nested = b"", b"x"
    for _ in range(10):
        wheel, nested = (
            create_zip({"in.whl": wheel}),
            bundle.serialize_bundle({"hip-amdgcn": nested}),
        )
    (build_directory / "deep.whl").write_bytes(wheel)
    (build_directory / "deep.o").write_bytes(nested)
    assert all(
        "nested more than 8 deep" in cause
        for cause in list_problem_causes(build_directory / "deep.whl", build_directory / "deep.o")
    )
    assert len(list_problem_causes(build_directory.path)) == 2


def test_decompressed_size_is_limited(build_directory):
    (build_directory / "bomb.o").write_bytes(
        b"CCOB" + struct.pack("<HHQQQ", 3, 1, 40, 1 << 40, 0) + bytes(8)
    )
    assert list_problem_causes(build_directory / "bomb.o") == [
        "decompressed size exceeds the limit of 2048 MiB"
    ]
    with zipfile.ZipFile(build_directory / "bomb.whl", "w") as wheel:
        wheel.writestr("a.so", b"x")
        wheel.infolist()[0].file_size = 1 << 40
    assert list_problem_causes(build_directory / "bomb.whl") == [
        "decompressed size exceeds the limit of 16 GiB"
    ]


def abort_on_two(number):
    return os.abort() if number == 2 else number


def get_unpicklable_result(_):
    return lambda: None


def divide_by_zero(*_):
    return 1 // 0


def test_abort_fails_only_one_item():
    assert list(map(str, map_in_subprocess(abort_on_two, [1, 2, 3]))) == [
        "1",
        "unreadable: LLVM aborted on it",
        "3",
    ]


def test_internal_error_is_not_reported_as_bad_input(monkeypatch, capfd):
    with pytest.raises(ReaderInternalError, match=r"PicklingError|AttributeError"):
        list(map_in_subprocess(get_unpicklable_result, [1]))
    monkeypatch.setattr("pruner.audit.scan._inspect_file", divide_by_zero)
    monkeypatch.delenv("PRUNER_DEBUG", raising=False)
    assert parser.dispatch_command(["check", "/bin/sh"]) == 2
    stdout, stderr = capfd.readouterr()
    assert not stdout and stderr.startswith("pruner: internal error: ZeroDivisionError")
    assert "PRUNER_DEBUG=1" in stderr and "Traceback" not in stderr
    monkeypatch.setenv("PRUNER_DEBUG", "1")
    assert parser.dispatch_command(["check", "/bin/sh"]) == 2
    assert "1 // 0" in capfd.readouterr().err
