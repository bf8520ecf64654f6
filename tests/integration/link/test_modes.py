"""Link modes and payload formats give the same images as stock."""

import pytest

from fixtures.toolchains import CURRENT_ICPX
from tests.support.build_directory import (
    NO_RDC,
    NO_WHOLE_ARCHIVE,
    RDC_ON_CURRENT,
    RDC_ON_OLDER,
    WHOLE_ARCHIVE,
    parametrize_by_compiler,
    read_images,
)


def get_verdicts(build_directory, *args):
    return {
        unit["unit"]: unit["verdict"]
        for unit in build_directory.read_json_report("explain", "icpx", "-fsycl", *args)["units"]
    }


def test_rdc_keeps_kernel_free_unit_with_device_function(build_directory):
    units = [
        *build_directory.compile_program(),
        build_directory.compile_sycl_object("provider"),
        build_directory.compile_sycl_object("consumer"),
        build_directory.compile_sycl_object("library"),
    ]
    assert "external: 7" in build_directory.assert_same_as_stock(
        "-fsycl-device-code-split=per_kernel", *units
    )
    assert get_verdicts(build_directory, *units)["provider.o"] == "needed"


def test_rdc_keeps_one_empty_payload_per_metadata_digest(build_directory):
    empty_unit = build_directory.compile_sycl_object("host_api")
    units = [
        empty_unit,
        *build_directory.compile_program(),
        build_directory.compile_sycl_object("groups"),
    ]
    build_directory.assert_same_as_stock(*units)
    (batch,) = build_directory.read_json_report("explain", "icpx", "-fsycl", *units)["batches"]
    assert "<host_api.o>" in batch["jobs"][0] and "<queue.o>" not in batch["jobs"][0]


def test_rdc_selects_archive_members_as_stock_does(each_build_directory):
    build_directory = each_build_directory
    library = build_directory.create_archive(
        "libparts.a",
        build_directory.compile_sycl_object("library"),
        build_directory.compile_sycl_object("provider"),
    )
    program_output = build_directory.assert_same_as_stock(
        *build_directory.compile_host_units(),
        build_directory.compile_sycl_object("consumer"),
        library,
    )
    assert "external: 7" in program_output and "math" not in program_output
    assert not any("Math" in str(image[1]) for image in read_images(build_directory / "pruned"))


def test_virtual_functions_keep_their_kernel_free_image(build_directory):
    build_directory.assert_same_as_stock(
        *build_directory.compile_program(), build_directory.compile_sycl_object("virtual")
    )
    assert any("virtual functions" in image[3] for image in read_images(build_directory / "pruned"))


def test_exported_device_functions_are_kept(build_directory):
    units = [
        build_directory.compile_host_object("plain"),
        build_directory.compile_sycl_object("provider"),
    ]
    build_directory.assert_same_as_stock(
        "-shared", "-fsycl-allow-device-image-dependencies", *units, run=False
    )
    assert any("_Z6triplel" in image[3] for image in read_images(build_directory / "pruned"))


@RDC_ON_OLDER
def test_fsycl_link_matches_stock(each_build_directory, mode):
    build_directory = each_build_directory
    units = build_directory.compile_program()
    build_directory.assert_same_as_stock(*mode, "-fsycl-link", *units, run=False)
    (build_directory / "pruned").rename(build_directory / "device.o")
    build_directory.run("icpx", *units, "device.o", "-lsycl", "-o", "app")
    assert "sine: 909" in build_directory.run_program("app")


def test_fsycl_link_without_kernels_has_no_image(build_directory):
    build_directory.assert_same_as_stock(
        "-fsycl-link", *build_directory.compile_host_units(), run=False
    )
    assert not read_images(build_directory / "pruned")


@parametrize_by_compiler("linker", current={"lld": "lld"}, older={"bfd": "bfd"})
def test_lto_objects_are_bundles(each_build_directory, linker):
    build_directory = each_build_directory
    compressed = ["--offload-compress"] if build_directory.compiler == CURRENT_ICPX else []
    units = [
        *build_directory.compile_host_units(),
        build_directory.compile_sycl_object("basic", "-flto", *compressed),
    ]
    assert not (build_directory / "basic.o").read_bytes().startswith(b"\x7fELF")
    build_directory.assert_same_as_stock(NO_RDC, "-flto", f"-fuse-ld={linker}", *units)


@RDC_ON_CURRENT
def test_spirv_payloads(each_build_directory, mode):
    build_directory = each_build_directory
    spirv = "-fsycl-device-obj=spirv"
    units = [
        build_directory.compile_host_object("main"),
        build_directory.compile_sycl_object("queue", spirv),
        build_directory.compile_sycl_object("basic", spirv),
    ]
    build_directory.assert_same_as_stock(*mode, *units)
    assert get_verdicts(build_directory, NO_RDC, *units)["queue.o"] == "empty"


@parametrize_by_compiler("linker", current={"bfd": "bfd"}, older={"lld": "lld"})
def test_huge_device_code(each_build_directory, linker):
    build_directory = each_build_directory
    build_directory.assert_same_as_stock(
        NO_RDC, "-flink-huge-device-code", f"-fuse-ld={linker}", *build_directory.compile_program()
    )
    for name in ("stock", "pruned"):
        assert "OFFLOAD_DEVICE_CODE" in build_directory.run("readelf", "-SW", name).stdout


@RDC_ON_OLDER
def test_device_sanitizer(each_build_directory, mode):
    build_directory = each_build_directory
    asan = ["-Xarch_device", "-fsanitize=address"]
    units = [
        build_directory.compile_host_object("main"),
        build_directory.compile_queue(*asan),
        build_directory.compile_sycl_object("basic", *asan),
    ]
    build_directory.assert_same_as_stock(*mode, *asan, *units, run=False)
    assert any("sanUsed" in image[3] for image in read_images(build_directory / "pruned"))
    assert build_directory.run_and_compare_with_lean() == build_directory.run_program("stock")


@RDC_ON_CURRENT
def test_esimd(each_build_directory, mode):
    build_directory = each_build_directory
    build_directory.assert_same_as_stock(
        *mode,
        *build_directory.compile_program(),
        build_directory.compile_sycl_object("esimd"),
        run=False,
    )
    assert any("isEsimdImage" in image[3] for image in read_images(build_directory / "pruned"))


@pytest.mark.parametrize(
    "flag", ["-fopenmp-targets=spir64", "-fsycl-targets=native_cpu", "-r", "-Wl,-r"]
)
def test_unsupported_modes_fall_back(build_directory, flag):
    report = build_directory.read_json_report(
        "explain", "icpx", "-fsycl", flag, *build_directory.compile_program()
    )
    assert (report["action"], report["reason"]) == (
        "fallback",
        f"unsupported-option: {flag.removeprefix('-Wl,')}",
    )


def test_all_inputs_in_archives(build_directory):
    build_directory.assert_same_as_stock(
        WHOLE_ARCHIVE,
        build_directory.create_archive("liball.a", *build_directory.compile_program()),
        NO_WHOLE_ARCHIVE,
    )
