"""No dry run receives the user's output path."""

import pytest

from tests.support.build_directory import assert_same_images

NEW_DRIVER = "--offload-new-driver"


@pytest.mark.parametrize(
    "output_args",
    [
        ["-o", "a.out"],
        ["-oa.out"],
        ["--output=a.out"],
        ["--output", "../build/a.out"],
        ["@rsp"],
        [],
    ],
    ids=" ".join,
)
def test_explain_preserves_static_library(build_directory, output_args):
    (build_directory / "rsp").write_text(f"-o {build_directory / 'a.out'}")
    (build_directory / "a.out").write_text("previous build")
    argv = [
        "icpx",
        "-fsycl",
        build_directory.compile_minimal_kernel(1),
        "--emit-static-lib",
        *output_args,
    ]
    build_directory.run_pruner("explain", *argv, status=None)
    assert (build_directory / "a.out").read_text() == "previous build"


@pytest.mark.parametrize("linker_option", ["-Wl,--output=real", "-Wl,-o,real"])
def test_linker_output_option_is_hidden_from_offload_linker(build_directory, linker_option):
    args = [
        NEW_DRIVER,
        "-shared",
        build_directory.compile_minimal_kernel(1, NEW_DRIVER),
        linker_option,
    ]
    build_directory.link_with_stock(*args)
    (build_directory / "real").rename(build_directory / "expected")
    (build_directory / "real").write_text("previous build")
    build_directory.run_pruner("explain", "icpx", "-fsycl", *args, "-o", "pruned")
    assert (build_directory / "real").read_text() == "previous build"
    build_directory.link_with_pruner(*args)
    assert_same_images(build_directory / "expected", build_directory / "real")
