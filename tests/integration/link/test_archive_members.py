"""In RDC, a member's kernels are linked if and only if the linker extracts the member."""

import pytest

from tests.support.build_directory import read_kernel_images
from tests.support.kernels import DEVICE, compile_kernel

SPIRV = "-fsycl-device-obj=spirv"
LINKERS = pytest.mark.parametrize("linker", ["-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=gold"])


def compile_member(build_directory, directory, function, body, *flags, name="Shared", before=""):
    """Compile a kernel to `directory/k.o`, so that all members have the same name."""
    (build_directory / directory).mkdir()
    unit = compile_kernel(build_directory, function, *flags, name=name, body=body, before=before)
    (build_directory / unit).rename(build_directory / directory / "k.o")
    return f"{directory}/k.o"


def assert_images_come_from(build_directory, expected_objects, *args):
    build_directory.link_with_stock("-shared", *expected_objects)
    assert build_directory.link_with_pruner("-shared", *args).stderr == ""
    assert (
        read_kernel_images(build_directory / "pruned")
        == read_kernel_images(build_directory / "stock")
        != []
    )


@LINKERS
@pytest.mark.parametrize("options", ["qcs", "qcsT"], ids=["plain", "thin"])
def test_unextracted_member_supplies_no_kernel(build_directory, linker, options):
    new = compile_member(build_directory, "new", "run", "*p += 1", SPIRV)
    old = compile_member(build_directory, "old", "run", "*p += 500", SPIRV)
    build_directory.create_archive("lib (new).a", new, options=options)
    build_directory.create_archive("libold.a", old, options=options)
    linker_options = "-Wl,-Map,map,-u,_Z3runPi"
    assert_images_come_from(
        build_directory, [new], linker, linker_options, "lib (new).a", "-L.", "-lold"
    )
    assert b"trace" not in (build_directory / "map").read_bytes()


@LINKERS
def test_duplicate_member_names_are_distinguished_by_symbol(build_directory, linker):
    units = [
        compile_member(build_directory, name, name, f"*p += {ord(name)}", SPIRV) for name in "abc"
    ]
    library = build_directory.create_archive("libk.a", *units, options="qcs")
    assert_images_come_from(build_directory, [units[1]], linker, "-Wl,-u,_Z1bPi", library)


def test_indistinguishable_members_fall_back(build_directory):
    units = [
        compile_member(build_directory, name, "run", f"*p += {ord(name)}", SPIRV) for name in "ab"
    ]
    args = [
        "-shared",
        "-Wl,-u,_Z3runPi",
        build_directory.create_archive("libk.a", *units, options="qcs"),
    ]
    assert (
        "libk.a: cannot determine which duplicate-named members are linked"
        in build_directory.link_with_pruner(*args, status=2).stderr
    )


def test_object_overrides_member_with_device_function(build_directory):
    helper = f"{DEVICE} int helper(int x) {{ return x + 1; }}"
    fixed = compile_member(build_directory, "fix", "run", "*p = helper(*p)", before=helper)
    old = compile_member(build_directory, "old", "run", "*p = helper(*p)", SPIRV, before=helper)
    build_directory.assert_same_as_stock(
        "-shared",
        fixed,
        build_directory.compile_host_object("plain"),
        build_directory.create_archive("libk.a", old),
        run=False,
    )


def test_extracted_member_keeps_kernel_not_named_in_host_code(build_directory):
    # A kernel that needs no header leaves no name in host code, and -s drops the symbols.
    unit = compile_member(build_directory, "a", "run", "*p += 1", SPIRV)
    assert_images_come_from(
        build_directory,
        [unit],
        "-s",
        "-Wl,-u,_Z3runPi",
        build_directory.create_archive("libk.a", unit),
    )


def test_prelinked_images_require_their_own_host_code(build_directory):
    objcopy = build_directory.compiler.get_tool_path("llvm-objcopy")
    for name, body in (("new", "*p += 1"), ("old", "*p += 500")):
        unit = compile_member(build_directory, name, "run", body)
        build_directory.link_with_stock("-fsycl-link", "-fPIC", unit, out=f"{name}/device.o")
        build_directory.run(objcopy, "--wildcard", "-R", "__CLANG_OFFLOAD_BUNDLE*", unit)
        build_directory.create_archive(f"lib{name}.a", unit, f"{name}/device.o")
    build_directory.link_with_pruner("-shared", "-Wl,-u,_Z3runPi", "libnew.a", "libold.a")
    assert read_kernel_images(build_directory / "pruned") == read_kernel_images(
        build_directory / "new/device.o"
    )
