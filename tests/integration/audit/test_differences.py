"""`diff` classifies the change of each image."""

import pytest

from pruner import api
from tests.support import kernels

LINK_FLAGS_BY_FORMAT = {
    "bitcode": None,
    "spirv": [],
    "one GPU": [kernels.GEN, "-Xs", "-device bmg-g21"],
    "two GPUs": [kernels.GEN, "-Xs", "-device bmg-g21,pvc"],
}


@pytest.mark.parametrize("image_format", ["bitcode", "spirv", "two GPUs"])
def test_moved_lines_change_only_debug_info(build_directory, image_format):
    link = LINK_FLAGS_BY_FORMAT[image_format]

    def build_variant(out, **source):
        unit = kernels.compile_kernel(
            build_directory, "k", "-g", "-O2", *(link or [])[:1], **source
        )
        if link is None:
            return (build_directory / unit).rename(build_directory / out)
        return build_directory / kernels.link_shared_library(
            build_directory, out, "-g", "-O2", *link, unit
        )

    old, moved, edited = (
        build_variant("a"),
        build_variant("b", before="\n" * 300),
        build_variant("c", body="*p += 2"),
    )
    for new, expected in ((moved, True), (edited, False)):
        comparison = api.diff(old, new)
        assert [(difference.change, difference.debug_only) for difference in comparison.images] == [
            ("changed", expected)
        ]
        assert [difference.debug_only for difference in comparison.kernels] == [expected]
        output = build_directory.run_pruner("diff", old, new, status=1).stdout
        assert ("1 image, only in debug information" in output) == expected


def test_esimd_relink_changes_at_most_debug_info(build_directory):
    submit = (
        "submit<struct K{0}>([=]() __attribute__((sycl_explicit_simd)) {{ p[1] = p[{0}] * *p; }});"
    )
    source = f"void f(int *p) {{ {' '.join(map(submit.format, range(6)))} }}"
    flags = [kernels.GEN, "-g", "-O2"]
    unit = kernels.compile_source(build_directory, "e", source, *flags)
    old, new = (
        kernels.link_shared_library(build_directory, out, *flags, "-Xs", "-device bmg-g21", unit)
        for out in "ab"
    )
    comparison = api.diff(build_directory / old, build_directory / new)
    assert comparison.same_images + len(comparison.images) == 1
    assert all(difference.debug_only for difference in comparison.images)


def test_ptx_line_changes_are_debug_only(tmp_path):
    for name, line, code in (("a", 1, "ret"), ("b", 2, "ret"), ("c", 2, "trap")):
        body = f".entry k()\n{{\n\t.loc\t1 {line} 0\n{code};\n}}\n"
        (tmp_path / name).write_text(f'.version 8.0\n.target sm_80\n{body}.file 1 "{name}.cu"\n')
    debug_only_values = [
        api.diff(tmp_path / "a", tmp_path / new).images[0].debug_only for new in "bc"
    ]
    assert debug_only_values == [True, False]


def list_change_kinds(build_directory, old, new):
    return [image.how for image in api.diff(build_directory / old, build_directory / new).images]


@pytest.mark.parametrize("image_format", ["spirv", "one GPU"])
def test_renamed_type_changes_only_names(build_directory, image_format):
    def build_variant(out, type_name, factor=2):
        lambda_body = "p[0] = s.v[p[1]] * FACTOR;".replace("FACTOR", str(factor))
        source = f"struct {type_name} {{ int v[4]; }};\n"
        source += (
            f"void f(int *p) {{ {type_name} s{{}}; submit<struct K>([=] {{ {lambda_body} }}); }}"
        )
        unit = kernels.compile_source(
            build_directory, "k", source, *LINK_FLAGS_BY_FORMAT[image_format][:1]
        )
        return kernels.link_shared_library(
            build_directory, out, *LINK_FLAGS_BY_FORMAT[image_format], unit
        )

    old, renamed, edited = (
        build_variant("a", "Few"),
        build_variant("b", "Several"),
        build_variant("c", "Several", 3),
    )
    assert list_change_kinds(build_directory, old, renamed) == [("names",)]
    assert list_change_kinds(build_directory, old, edited) == [("code",)]
    assert (
        "1 image, only in names"
        in build_directory.run_pruner("diff", old, renamed, status=1).stdout
    )


def test_option_and_property_changes_are_classified(build_directory):
    unit = kernels.compile_kernel(build_directory, "k")
    plain = kernels.link_shared_library(build_directory, "plain", unit)
    with_option = kernels.link_shared_library(
        build_directory, "option", unit, "-Xs", "-cl-mad-enable"
    )
    assert list_change_kinds(build_directory, plain, with_option) == [("options",)]
    # The level reaches the runtime as a property, and this kernel is the same at both.
    at_o1 = kernels.link_shared_library(
        build_directory, "o1", kernels.compile_kernel(build_directory, "k", "-O1")
    )
    assert list_change_kinds(build_directory, plain, at_o1) == [("properties",)]

    old = kernels.compile_with_ocloc(build_directory, "pvc").rename(build_directory / "old.bin")
    assert list_change_kinds(
        build_directory,
        old,
        kernels.compile_with_ocloc(build_directory, "pvc", "-options", "-cl-mad-enable"),
    ) == [("options",)]


@pytest.mark.parametrize("image_format", ["bitcode", "spirv", "two GPUs"])
def test_only_edited_kernels_of_image_are_listed(build_directory, image_format):
    def build_variant(out, **factors):
        function = "void {0}(int *p) {{ submit<struct {0}_kernel>([=] {{ *p *= {1}; }}); }}"
        source = "\n".join(function.format(*pair) for pair in factors.items())
        unit = kernels.compile_source(
            build_directory, "k", source, *(LINK_FLAGS_BY_FORMAT[image_format] or [])[:1]
        )
        if image_format == "bitcode":
            return build_directory.create_archive(out, unit)
        return kernels.link_shared_library(
            build_directory, out, *LINK_FLAGS_BY_FORMAT[image_format], unit
        )

    # The image is named after `axpy`, and is still matched without it.
    old, new = build_variant("a", axpy=3, edited=5, kept=7), build_variant("b", edited=11, kept=7)
    report = build_directory.read_json_report("diff", old, new, status=1)
    (image,) = report["images"]
    assert image["how"] == (["code"] if image_format == "bitcode" else ["code", "properties"])
    assert {
        kernel["function"]: (kernel["change"], kernel["same_body"]) for kernel in report["kernels"]
    } == {
        "axpy::axpy_kernel": ("removed", False),
        "edited::edited_kernel": ("changed", False),
        "kept::kept_kernel": ("changed", True),
    }
    output = build_directory.run_pruner("diff", old, new, status=1).stdout
    assert output.startswith("The needed device code differs in 1 image")
    assert [output.count(f"{name}_kernel") for name in ("axpy", "edited", "kept")] == [1, 1, 0]
