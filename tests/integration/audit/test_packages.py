"""Packages, compressed files and Windows binaries."""

import os
import re
import struct
import tarfile
import zipfile

import pytest

from pruner import api
from pruner.formats.containers import offload_binary
from pruner.formats.device import spirv
from pruner.formats.host import archive
from pruner.formats.packages import extraction
from tests.support import kernels, packages
from tests.support.audits import PTX, list_members_with_kernels, list_problem_causes


@pytest.mark.parametrize("suffix", packages.SUFFIXES)
def test_packages_are_detected_by_content(tmp_path, suffix):
    contents = {
        "lib/é k.ptx": PTX,
        "notes.txt": b"text",
        "lib/k.a": archive.serialize_archive([PTX]),
    }
    path = packages.write_package(tmp_path / f"p-1.0{suffix}", contents)
    assert list_members_with_kernels(path) == [": lib/é k.ptx", ": lib/k.a(0.o)"]
    path.rename(tmp_path / "nameless")
    assert len(list_members_with_kernels(tmp_path)) == 2


@pytest.mark.parametrize("suffix", packages.COMPRESSORS)
def test_compressed_files_are_read(tmp_path, suffix):
    compress = packages.COMPRESSORS[suffix]
    (tmp_path / f"k.ptx{suffix}").write_bytes(compress(PTX))
    (tmp_path / f"manual.1{suffix}").write_bytes(compress(b"text"))
    assert list_members_with_kernels(tmp_path) == [": k.ptx"]
    (tmp_path / f"k.ptx{suffix}").write_bytes(compress(PTX)[:-5])
    assert len(list_problem_causes(tmp_path)) == 1


def test_debian_package_and_zipapp_are_read(tmp_path):
    (tmp_path / "p.deb").write_bytes(
        archive.serialize_archive([packages.create_tarball({"./usr/k.ptx": PTX})])
    )
    (tmp_path / "p.pyz").write_bytes(b"#!/usr/bin/python\n" + packages.create_zip({"k.ptx": PTX}))
    assert list_members_with_kernels(tmp_path) == ["(0.o): usr/k.ptx", ": k.ptx"]


def test_corrupt_tarball_is_reported(tmp_path):
    tarball = packages.create_tarball({"a.txt": b"text", "k.ptx": PTX})
    for content in (
        tarball[:1024],
        tarball[:1024] + b"?" + tarball[1025:],
        tarball[:1540],
        tarball * 2,
    ):
        (tmp_path / "p.tar").write_bytes(content)
        assert "corrupt tar file" in list_problem_causes(tmp_path)[-1]


@pytest.mark.parametrize(
    ("name", "content", "description"),
    [
        ("p", b"\xed\xab\xee\xdb\3\0", "an RPM package"),
        ("p", b"7z\xbc\xaf\x27\x1c\0\4", "a 7-Zip archive"),
        ("p", b"070701" + b"0" * 104, "a cpio archive"),
        ("p.sh", b"#!/bin/sh\nexit\n\x1f\x8b\x08\0", "a script with a binary payload"),
        ("p.msi", b"\xd0\xcf\x11\xe0", "a Windows installer"),
    ],
)
def test_unsupported_package_formats_are_reported(tmp_path, name, content, description):
    packages.write_package(tmp_path / "p.tar", {name: content})
    assert list_problem_causes(tmp_path) == [f"{description} is not supported"]


def test_tar_member_and_header_sizes_are_limited(tmp_path):
    for kind, cause in (
        (tarfile.REGTYPE, "exceeds the limit of 16 GiB"),
        (tarfile.XHDTYPE, "header"),
    ):
        header = tarfile.TarInfo("huge")
        header.size, header.type = 1 << 40, kind
        (tmp_path / "p.tar").write_bytes(header.tobuf(tarfile.GNU_FORMAT) + bytes(2048))
        assert cause in list_problem_causes(tmp_path)[0]


@pytest.mark.parametrize("suffix", [".whl", ".conda", ".tar.gz"])
def test_one_member_at_a_time_is_on_disk(tmp_path, monkeypatch, suffix):
    large = PTX + b"\n" * (2 << 20)
    path = packages.write_package(tmp_path / f"p{suffix}", {f"{n}.ptx": large for n in range(3)})
    (tmp_path / "spool").mkdir()
    monkeypatch.setattr(extraction, "MAX_IN_MEMORY_SIZE", 1 << 20)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "spool"))
    disk_usage = []

    def record_disk_usage(_):
        descriptor_paths = [entry.path for entry in os.scandir("/proc/self/fd")]
        spool_paths = [
            path for path in descriptor_paths if str(tmp_path / "spool") in os.path.realpath(path)
        ]
        disk_usage.append(
            sum({os.stat(path).st_ino: os.stat(path).st_size for path in spool_paths}.values())
        )

    assert len(api.scan([path], progress=record_disk_usage).units) == 3
    assert disk_usage == [len(large)] * 3


def test_stored_zip_member_checksum_is_verified(tmp_path):
    content = packages.create_zip({"k.ptx": PTX}, zipfile.ZIP_STORED)
    (tmp_path / "p.whl").write_bytes(content.replace(b"fill", b"fall"))
    assert list_problem_causes(tmp_path) == ["cannot be extracted: CRC-32 mismatch"]


def test_windows_libraries_programs_and_wheels_are_read(build_directory):
    kernels.link_dll(
        build_directory, "/entry:a_name_that_is_long", "/subsystem:console", out="k.exe"
    )
    kernels.link_dll(build_directory)
    build_directory.run(
        build_directory.compiler.get_tool_path("llvm-ar"),
        "rc",
        "--format=coff",
        "long.lib",
        "host.obj",
    )
    names = ["k.dll", "k.exe", "k.lib", "long.lib"]
    wheel = packages.write_package(
        build_directory / "k.whl", {name: (build_directory / name).read_bytes() for name in names}
    )
    assert list_members_with_kernels(wheel) == [": k.dll", ": k.exe"]
    library, program, *objects = api.scan([wheel]).units
    assert len(objects) == 4  # three of the import library, which has a stub too
    assert (library.role, program.role) == ("library", "program")
    (code,) = library.codes
    assert (code.target, code.size) == ("spir64", (build_directory / "module.spv").stat().st_size)
    assert [kernel.symbol for kernel in code.kernels] == ["_ZTS6Shared"]
    assert api.check([wheel]).status == 0
    assert list_problem_causes(build_directory / "wrapper.obj") == [
        "compiled images in a Windows object are not supported"
    ]


def test_payload_in_windows_object_is_read(build_directory):
    kernels.link_dll(build_directory)
    section = "__CLANG_OFFLOAD_BUNDLE__sycl-spir64-unknown-unknown=module.spv"
    build_directory.run(
        build_directory.compiler.get_tool_path("llvm-objcopy"),
        "--add-section",
        section,
        "host.obj",
        "fat.obj",
    )
    assert list_members_with_kernels(build_directory / "fat.obj") == [""]


def test_syclbin_version_2_is_read(tmp_path):
    module = spirv.MAGIC + bytes(16) + struct.pack("<HHII4s", 15, 4, 6, 1, b"k")
    entries = [
        ({"role": "global_metadata"}, b""),
        ({"role": "am_metadata", "am_index": "0"}, b"[SYCL/kernel names]\nk=1|1\n"),
        ({"role": "ir", "am_index": "0", "triple": "spir64-unknown-unknown"}, bytes(8) + module),
    ]
    start, table, data = 32 + 40 * len(entries), b"", b""
    for metadata, image in entries:
        records = b""
        for key, value in metadata.items():
            offset = start + len(data)
            records += struct.pack("<QQQ", offset, offset + len(key) + 1, len(value))
            data += f"{key}\0{value}\0".encode()
        offset = start + len(data)
        table += struct.pack(
            "<HHIQQQQ", 7, 8, 0, offset, len(metadata), offset + len(records), len(image)
        )
        data += records + image
    header = struct.pack("<IQQQ", 2, start + len(data), 32, len(entries))
    (tmp_path / "k.syclbin").write_bytes(offload_binary.MAGIC + header + table + data)
    (code,) = api.scan([tmp_path]).units[0].codes
    assert (code.stage, code.target, code.kernels) == ("image", "spir64", (api.Kernel("k"),))


def test_appended_payload_is_detected_after_symbol_table(build_directory):
    (build_directory / "many.s").write_text(
        "".join(f".globl name_{n:020}\nname_{n:020}: ret\n" for n in range(3000))
    )
    build_directory.run(
        build_directory.compiler.get_tool_path("clang"),
        "--target=x86_64-pc-windows-msvc",
        "-c",
        "many.s",
    )
    options = ["/entry:a_name_that_is_long", "/subsystem:console", "/debug:symtab", "many.o"]
    program = kernels.link_dll(build_directory, *options, out="k.exe")
    content = program.read_bytes()
    assert content.rfind(b"name_0") > 100_000 and list_members_with_kernels(program) == [""]
    program.write_bytes(content + b"x" * 70_000)
    (cause,) = list_problem_causes(program)
    assert re.fullmatch(r"70,\d{3} bytes are appended to the file, as in an installer", cause)
