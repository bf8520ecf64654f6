"""Build `fixtures/project` with each build system: links are pruned and rebuilds are no-ops."""

import shutil

import pytest

from fixtures.objects import SOURCE_DIRECTORY
from tests.support.build_directory import read_images


@pytest.fixture
def project(build_directory):
    shutil.copytree(SOURCE_DIRECTORY / "project", build_directory.path, dirs_exist_ok=True)
    # These two headers compile faster than all of SYCL.
    source = build_directory / "kernel.cpp"
    includes = "<sycl/detail/core.hpp>\n#include <sycl/usm.hpp>"
    source.write_text(source.read_text().replace("<sycl/sycl.hpp>", includes))
    build_directory.env["CCACHE_DIR"] = str(build_directory.root / "ccache")
    return build_directory


def build_twice_and_verify(build_directory, app, *build_argv):
    build_directory.run(*build_argv)
    stats = build_directory.consume_stats()
    assert stats["units_pruned"] > 0 and not stats["fallbacks"]
    assert build_directory.run_and_compare_with_lean(app) == "42\n"
    assert [image[1] for image in read_images(build_directory / app)] == [
        ("_ZTSZ9on_deviceiE5Twice",)
    ]
    mtime_ns = (build_directory / app).stat().st_mtime_ns
    build_directory.run(*build_argv)
    assert (build_directory / app).stat().st_mtime_ns == mtime_ns
    assert build_directory.consume_stats()["links"] == 0


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_cmake(project, generator):
    definitions = ["-DCMAKE_CXX_COMPILER=icpx", "-DCMAKE_CXX_LINKER_LAUNCHER=pruner"]
    project.run("cmake", "-B", "out", "-G", generator, *definitions)
    build_twice_and_verify(project, "out/app", "cmake", "--build", "out")


def test_meson(project):
    project.run("meson", "setup", "out", env={"CXX": "pruner icpx"})
    build_twice_and_verify(project, "out/app", "meson", "compile", "-C", "out")


def test_make(project):
    build_twice_and_verify(project, "app", "make", "-j2", "CXX=pruner icpx")


@pytest.mark.parametrize("chain", ["ccache pruner icpx", "pruner ccache icpx"])
def test_chained_with_ccache(project, chain):
    build_twice_and_verify(project, "app", "make", f"CXX={chain}")
    (project / "host.o").unlink()
    project.run("make", f"CXX={chain}")
    # If ccache hashes pruner as the compiler, only its preprocessor mode sees a new icpx.
    mode = "preprocessed" if chain.startswith("ccache") else "direct"
    assert f"{mode}_cache_hit\t1" in project.run("ccache", "--print-stats").stdout
