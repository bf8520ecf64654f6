"""Tests that SPIR-V without its names is still a valid module with the same code."""

import pytest

from pruner.formats.device import spirv
from pruner.formats.region import FormatError
from tests.support import kernels

SPIRV_FLAGS = ["-fsycl-device-only", "-fsycl-device-obj=spirv", "-O0"]


def compile_with_type(build_directory, name):
    source = {"before": f"struct {name} {{ int a, b; }};", "body": f"auto *q = ({name} *)p; q->b++"}
    kernels.compile_kernel(build_directory, "k", *SPIRV_FLAGS, "-o", "k.spv", **source)
    return (build_directory / "k.spv").read_bytes()


def test_modules_that_differ_in_a_type_name_become_equal(build_directory):
    first, second = (
        compile_with_type(build_directory, "Pair"),
        compile_with_type(build_directory, "TwoNumbers"),
    )
    stripped = spirv.strip_type_names(first)
    assert first != second and stripped == spirv.strip_type_names(second)
    assert b"struct.Pair" in first and b"struct.Pair" not in stripped
    assert len(spirv.strip_names(first)) < len(stripped)
    assert spirv.strip_type_names(stripped) == stripped

    (build_directory / "stripped.spv").write_bytes(stripped)
    build_directory.run(
        build_directory.compiler.get_tool_path("llvm-spirv"),
        "-r",
        "stripped.spv",
        "-o",
        "stripped.bc",
    )
    assert b"_ZTS6Shared" in (build_directory / "stripped.bc").read_bytes()


@pytest.mark.parametrize("body", [b"", bytes(20), bytes(16) + b"\5\0\7\0"])
def test_corrupt_module_is_rejected(body):
    with pytest.raises(FormatError):
        spirv.strip_type_names(spirv.MAGIC + body)
