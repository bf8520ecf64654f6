"""Links for current Intel GPUs match stock, and their outputs pass `scan` and `check`."""

import pytest

from pruner import api
from tests.support.build_directory import BOTH_MODES, GPU_AOT, read_kernel_images

TWO_GPU_FLAGS = [GPU_AOT, "-Xs", "-device pvc,bmg-g21", "-shared"]


def verify_targets_and_read_kernels(build_directory, name="pruned"):
    """Assert that `name` has code for both GPUs, and return its kernel symbols."""
    build_directory.run_pruner(
        "check", "--require-target", "pvc", "--require-target", "bmg-g21", name
    )
    codes = [
        code
        for unit in api.scan([build_directory / name]).units
        for code in unit.codes
        if code.kernels
    ]
    assert {code.targets for code in codes} == {("spir64_gen-pvc", "spir64_gen-bmg_g21")}
    return {kernel.symbol for code in codes for kernel in code.kernels}


@BOTH_MODES
def test_link_matches_stock_with_each_compiler(each_build_directory, mode):
    units = [
        each_build_directory.compile_minimal_kernel(1, GPU_AOT),
        each_build_directory.compile_host_object("plain"),
    ]
    each_build_directory.assert_same_as_stock(*TWO_GPU_FLAGS, *mode, *units, run=False)
    assert len(verify_targets_and_read_kernels(each_build_directory)) == 1


@pytest.mark.parametrize("source", ["esimd", "library"])
def test_esimd_and_device_library_links_match_stock(build_directory, source):
    build_directory.assert_same_as_stock(
        *TWO_GPU_FLAGS,
        build_directory.compile_sycl_object(source, GPU_AOT),
        build_directory.compile_host_object("plain"),
        run=False,
    )
    assert verify_targets_and_read_kernels(build_directory) == verify_targets_and_read_kernels(
        build_directory, "stock"
    )


def test_debug_information_is_preserved(build_directory):
    """The bytes are not compared, because even two stock links with `-g` can differ."""
    link = [
        *TWO_GPU_FLAGS,
        "-g",
        build_directory.compile_minimal_kernel(1, GPU_AOT, "-g", kernels=2),
        build_directory.compile_host_object("plain"),
    ]
    build_directory.link_with_stock(*link)
    build_directory.link_with_pruner(*link)
    stats = build_directory.consume_stats()
    assert stats["back_end_jobs"] and not stats["fallbacks"]
    assert all(
        b".debug_info" in image[2] for image in read_kernel_images(build_directory / "pruned")
    )
    kernels = verify_targets_and_read_kernels(build_directory)
    assert len(kernels) == 2 and kernels == verify_targets_and_read_kernels(
        build_directory, "stock"
    )
