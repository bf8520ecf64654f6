"""The documented recipe for CMake's HIP language caches the device link."""

import re
import shlex
import shutil
from pathlib import Path

from fixtures.objects import SOURCE_DIRECTORY
from fixtures.toolchains import CLANG
from tests.support.clang_programs import consume_device_link_counts

RECIPES = Path(__file__).parents[3] / "docs/build-systems.md"
PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(example HIP)
add_compile_options(-fgpu-rdc -DVALUE=7 -DFACTOR=2)
add_library(function STATIC function.cpp)
add_executable(app main.cpp kernel.cpp)
set_source_files_properties(main.cpp kernel.cpp function.cpp PROPERTIES LANGUAGE HIP)
target_link_libraries(app function)
target_link_options(app PRIVATE -fgpu-rdc)
"""


def test_rule_launch_link_caches_hip_device_link(build_directory):
    shutil.copytree(SOURCE_DIRECTORY / "upstream", build_directory.path, dirs_exist_ok=True)
    (build_directory / "CMakeLists.txt").write_text(PROJECT)
    build_directory.run(
        *("cmake", "-B", "build", "-G", "Ninja", "-DCMAKE_HIP_ARCHITECTURES=gfx90a"),
        f"-DCMAKE_HIP_COMPILER={CLANG.get_tool_path('clang++')}",
        f"-DCMAKE_HIP_FLAGS={shlex.join(CLANG.get_common_flags())} -nogpuinc",
        f"-DCMAKE_HIP_COMPILER_ROCM_ROOT={CLANG.sysroot}/usr",
    )
    build_directory.run("cmake", "--build", "build")
    program = build_directory / "build/app"
    stock_bytes = program.read_bytes()

    (recipe,) = re.findall(r"```sh\n([^`]*RULE_LAUNCH_LINK[^`]*)```", RECIPES.read_text())
    build_directory.run("sh", "-ec", recipe)
    for expected_counts in ((1, 0), (0, 1)):
        program.unlink()
        build_directory.run("cmake", "--build", "build")
        assert consume_device_link_counts(build_directory) == expected_counts
        assert program.read_bytes() == stock_bytes
    assert build_directory.run(program).stdout == "14\n"
