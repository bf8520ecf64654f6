"""`diff`, `profile` and `explain` match the kernels, members and targets of two builds."""

import shutil

import pytest

from pruner import api
from tests.support import kernels
from tests.support.clang_programs import LEGACY_DRIVER, make_hip, make_openmp

TWO_REGIONS = """int compute(int value) {{
#pragma omp target map(tofrom : value)
  value *= 3;
#pragma omp target map(tofrom : value)
  value *= {factor};
  return value;
}}
"""


def compile_openmp(build_directory, language, factor=5, prefix="\n" * 10):
    """Compile `k.o` from a source with a new inode."""
    (build_directory / "new.cpp").write_text(prefix + TWO_REGIONS.format(factor=factor))
    (build_directory / "new.cpp").replace(build_directory / "k.cpp")
    build_directory.run(language.driver, "-O2", "-fPIC", *language.flags, "-c", "k.cpp")


@pytest.mark.parametrize("device", ["gfx90a", "sm_90"])
def test_openmp_kernels_match_without_inode_and_line(clang_build_directory, device):
    directory, language = clang_build_directory, make_openmp(devices=device)
    link = language.make_link_command("-shared", "k.o", "-o", "k.so")

    def build_variant(name, **source):
        compile_openmp(directory, language, **source)
        status = directory.run_pruner("explain", *link).stdout
        directory.run_pruner(*link, env={"PRUNER_TRACE": f"{name}-trace"})
        for suffix in ("o", "so"):
            shutil.copy(directory / f"k.{suffix}", directory / f"{name}.{suffix}")
        (miss,) = directory.read_json_report("profile", f"{name}-trace")["images_compiled"]
        assert ("OpenMP kernel names" in status) == ("OpenMP kernel names" in miss["cause"])
        return miss["cause"]

    assert build_variant("old") == "the image is new"
    assert build_variant("moved", prefix="\n" * 12) == "only its OpenMP kernel names changed"
    assert build_variant("edited", factor=7) == "its code changed"
    for suffix in ("o", "so"):
        moved, edited = (
            api.diff(directory / f"old.{suffix}", directory / f"{name}.{suffix}")
            for name in ("moved", "edited")
        )
        assert [kernel.how for kernel in moved.kernels] == [("names",)] * 2
        assert [kernel.how for kernel in edited.kernels] == [("code",)] * 2
    if device == "gfx90a":
        assert [kernel.same_body for kernel in edited.kernels] == [True, False]


def test_line_directive_keeps_openmp_kernel_names(clang_build_directory):
    directory, language = clang_build_directory, make_openmp(devices="gfx90a")
    (directory / "anchor").touch()
    for name, blank_lines in (("old.o", ""), ("new.o", "\n\n")):
        compile_openmp(
            directory, language, prefix=f'{blank_lines}#line 100 "{directory / "anchor"}"\n'
        )
        (directory / "k.o").rename(directory / name)
    assert api.diff(directory / "old.o", directory / "new.o").identical


def assert_static_libraries_match(directory, *command):
    for name in ("old.a", "new.a"):
        directory.run(*command, "--emit-static-lib", "-o", name)
    assert directory.run("ar", "t", "old.a").stdout != directory.run("ar", "t", "new.a").stdout
    comparison = api.diff(directory / "old.a", directory / "new.a")
    assert comparison.identical and comparison.same_images


def test_sycl_static_libraries_match_despite_random_member_names(build_directory):
    kernels.compile_kernel(build_directory, "k")
    assert_static_libraries_match(build_directory, "icpx", "-fsycl", "k.cpp")


def test_hip_static_libraries_match_despite_random_member_names(clang_build_directory):
    language = make_hip(LEGACY_DRIVER, "-fgpu-rdc")
    units = language.compile_units(clang_build_directory)[1:]
    assert_static_libraries_match(clang_build_directory, *language.make_link_command(*units))


def test_tarballs_match_despite_versioned_top_directories(tmp_path):
    def compare_tarballs(old_directories, new_directories):
        for name, directories in (("old", old_directories), ("new", new_directories)):
            for directory in directories:
                path = tmp_path / name / directory / "k.ptx"
                path.parent.mkdir(parents=True)
                path.write_text(".version 8.0\n.target sm_80\n.entry k()\n{\nret;\n}\n")
            shutil.make_archive(tmp_path / name, "gztar", tmp_path / name)
            shutil.rmtree(tmp_path / name)
        return api.diff(tmp_path / "old.tar.gz", tmp_path / "new.tar.gz")

    assert compare_tarballs(["app-1.9/lib"], ["app-1.10rc1/lib"]).identical
    assert not compare_tarballs(["app-1.9/lib"], ["app-1.10/bin"]).identical
    assert not compare_tarballs(["cuda-11", "cuda-12"], ["cuda-12", "cuda-13"]).identical


def test_removed_target_is_named_on_first_line(build_directory):
    def build_variant(out, devices, body="*p += 1"):
        unit = kernels.compile_kernel(build_directory, "k", kernels.GEN, body=body)
        flags = [kernels.GEN, "-Xs", f"-device {devices}"]
        return build_directory / kernels.link_shared_library(build_directory, out, *flags, unit)

    old, new = build_variant("old", "bmg-g21,pvc"), build_variant("new", "pvc")
    report = build_directory.read_json_report("diff", old, new, status=1)
    (target,) = report["removed_targets"]
    assert "bmg" in target and not report["added_targets"] and report["same_images"] == 1
    assert [(row["change"], row["target"]) for row in report["kernels"]] == [("removed", target)]
    output = build_directory.run_pruner("diff", old, new, status=1).stdout
    assert f"removed target {target}" in output.splitlines()[0]
    assert api.diff(new, old).added_targets == (target,)
    edited = api.diff(old, build_variant("edited", "pvc", "*p *= 7"))
    assert [kernel.change for kernel in edited.kernels] == ["removed", "changed"]
