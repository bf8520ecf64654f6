"""`pruner extract` writes the same images as the reference tools."""

from pathlib import Path

from pruner import api
from tests.support import kernels, packages, samples
from tests.support.build_directory import NO_RDC
from tests.support.kernels import GEN, compile_kernel, link_shared_library


def run_extract(build_directory, *args, **options):
    return [
        build_directory / name
        for name in build_directory.run_pruner("extract", *args, **options).stdout.splitlines()
    ]


def test_images_match_clang_offload_extract_with_compression(build_directory):
    body = " ".join(f"p[{n}] *= p[{n + 1}];" for n in range(20))
    units = [
        compile_kernel(build_directory, "a", name="Alpha", body=body),
        compile_kernel(build_directory, "b", name="Beta"),
    ]
    link_shared_library(build_directory, "plain.so", NO_RDC, *units)
    link_shared_library(build_directory, "packed.so", NO_RDC, "--offload-compress", *units)
    build_directory.run(
        build_directory.compiler.get_tool_path("clang-offload-extract"), "--stem=image", "plain.so"
    )
    expected = [path.read_bytes() for path in sorted(build_directory.path.glob("image*"))]
    assert [
        path.read_bytes() for path in run_extract(build_directory, "packed.so", "-o", "all")
    ] == expected
    for number, pattern in enumerate(["Bet", "B*a", "_ZTS4Beta"]):
        (image_path,) = run_extract(
            build_directory, "packed.so", "-o", f"one{number}", "--kernel", pattern
        )
        assert image_path.read_bytes() == expected[1] and image_path.match("Beta-spir64-*.spv")
    assert not run_extract(
        build_directory, "packed.so", "-o", "none", "--target", "nvptx64", status=1
    )


def test_target_selects_one_device_of_fat_binary(build_directory):
    link_shared_library(
        build_directory,
        "fat.so",
        GEN,
        "-Xs",
        "-device acm-g10,tgllp",
        compile_kernel(build_directory, "k", GEN),
    )
    assert sorted(path.suffix for path in run_extract(build_directory, "fat.so", "-o", "all")) == [
        ".elf",
        ".elf",
        ".spv",
    ]
    (image_path,) = run_extract(build_directory, "fat.so", "-o", "one", "--target", "acm-g10")
    assert (
        image_path.read_bytes()
        == kernels.compile_with_ocloc(build_directory, "acm-g10", "-exclude_ir").read_bytes()
    )


def test_compressed_ptx_is_written_as_text(tmp_path):
    written, problems = api.extract([samples.compile_with_nvcc("-DKERNEL")], tmp_path)
    (text,) = (Path(name).read_text() for name in written if name.endswith(".ptx"))
    assert ".entry _Z4fillPi" in text and "\0" not in text and not problems


def test_files_stay_in_output_directory_and_are_not_overwritten(build_directory):
    name = b"../../" + b"x" * 400 + b"/\x1b"
    entry = (15 | (3 + len(name) // 4 + 1) << 16).to_bytes(4, "little") + bytes(8) + name + bytes(4)
    packages.write_package(
        build_directory / "p.whl", {"../up.spv": b"\x03\x02\x23\x07" + bytes(16) + entry}
    )
    (path,) = run_extract(build_directory, "p.whl", "-o", "out/deep")
    assert [file for file in build_directory.root.rglob("*") if file.is_file()] == [
        build_directory / "p.whl",
        path,
    ]
    assert path.parent == build_directory / "out/deep"
    path.unlink()
    path.symlink_to(build_directory / "elsewhere")
    assert (
        "exists"
        in build_directory.run_pruner("extract", "p.whl", "-o", "out/deep", status=2).stderr
    )
    assert not (build_directory / "elsewhere").exists() and list(path.parent.iterdir()) == [path]
    assert (
        "p.whl: File exists"
        in build_directory.run_pruner("extract", "p.whl", "-o", "p.whl", status=2).stderr
    )


def test_audit_and_extract_print_same_digest(build_directory):
    link_shared_library(
        build_directory,
        "fat.so",
        GEN,
        "-Xs",
        "-device bmg,pvc",
        compile_kernel(build_directory, "k", GEN),
    )
    (digest,) = {
        path.stem.rpartition("-")[2] for path in run_extract(build_directory, "fat.so", "-o", "out")
    }
    assert f" {digest}," in build_directory.run_pruner("audit", "fat.so", "--by", "image").stdout
    assert build_directory.read_json_report("audit", "fat.so")["units"][0]["codes"][0][
        "digest"
    ].startswith(digest)
