"""Compiles sample files of every format with icpx, clang and nvcc."""

from fixtures import toolchains
from fixtures.objects import compile_fixture, compile_sample
from fixtures.toolchains import CURRENT_ICPX, get_tool_path


def compile_sycl(name, *flags):
    return compile_sample(CURRENT_ICPX, name, "-fsycl", *flags)


def compile_openmp(*flags):
    return compile_fixture(
        [get_tool_path("clang-19"), "-fopenmp", "-fPIC", *flags], "offload/openmp.c"
    )


def compile_openmp_for_nvidia(*flags):
    runtime = f"--libomptarget-nvptx-bc-path={toolchains.get_openmp_offload_library_directory()}"
    return compile_openmp(
        "--offload-arch=sm_80",
        f"--cuda-path={toolchains.get_install_prefix('gpu')}",
        runtime,
        *flags,
    )


def compile_hip(*flags):
    clang = [get_tool_path("clang-19"), "-x", "hip", "-nogpulib", "-nogpuinc", "-fPIC"]
    return compile_fixture([*clang, "--offload-arch=gfx90a", *flags], "offload/gpu.cu")


def compile_cuda(*flags):
    clang = [
        get_tool_path("clang-19"),
        "-nogpulib",
        "-nogpuinc",
        "--offload-arch=sm_80",
        "-Wno-everything",
    ]
    return compile_fixture(
        [*clang, f"--cuda-path={toolchains.get_install_prefix('gpu')}", *flags], "offload/gpu.cu"
    )


def compile_with_nvcc(*flags):
    tools = toolchains.get_install_prefix("nvcc") / "bin"
    host = ["-ccbin", str(tools / "x86_64-conda-linux-gnu-g++"), "-Xcompiler", "-fPIC"]
    return compile_fixture([str(tools / "nvcc"), *host, "-arch=sm_80", *flags], "offload/gpu.cu")


def compile_barriers(shape, count):
    clang = [get_tool_path("clang-19"), "-target", "spir64", "-emit-llvm", "-O2"]
    return compile_fixture([*clang, f"-D{shape}", f"-DCOUNT={count}"], "offload/barriers.cl")
