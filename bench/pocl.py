"""Calibrate the `barrier-paths` rule: compare barrier sequence counts with PoCL's build time."""

import ctypes
import os
import subprocess
import sys
import time

from fixtures import toolchains
from fixtures.objects import SOURCE_DIRECTORY, compile_fixture
from pruner import api

SHAPES = ("STRAIGHT", "BRANCHY", "EARLY_EXIT", "CONDITIONAL", "CALLED", "LOOPS")
_TIMEOUT_SECONDS = 30
_ALL_DEVICES = ctypes.c_uint64(0xFFFFFFFF)
_PROGRAM_BINARY_SIZES = 0x1165


def count_barrier_sequences(shape: str, count: int) -> int:
    clang = [toolchains.get_tool_path("clang-19"), "-target", "spir64", "-emit-llvm", "-O2"]
    argv = [*clang, f"-D{shape}", f"-DCOUNT={count}"]
    (unit,) = api.scan([compile_fixture(argv, "offload/barriers.cl")], count_barriers=True).units
    return unit.codes[0].kernels[0].barrier_sequences or 1


def measure_compile_time(shape: str, count: int) -> str:
    argv = [sys.executable, "-m", "bench.pocl", f"-D{shape} -DCOUNT={count}"]
    vendors = toolchains.get_install_prefix("pocl") / "etc/OpenCL/vendors"
    env = os.environ | {"POCL_KERNEL_CACHE": "0", "OCL_ICD_VENDORS": str(vendors)}
    try:
        return subprocess.check_output(argv, env=env, text=True, timeout=_TIMEOUT_SECONDS).strip()
    except subprocess.TimeoutExpired:
        return f"over {_TIMEOUT_SECONDS}"


def _compile_in_process(options: str) -> None:
    opencl = ctypes.CDLL(str(toolchains.get_install_prefix("pocl") / "lib/libOpenCL.so.1"))
    opencl.clCreateContext.restype = opencl.clCreateProgramWithSource.restype = ctypes.c_void_p
    platform, device, size = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()
    opencl.clGetPlatformIDs(1, ctypes.byref(platform), None)
    opencl.clGetDeviceIDs(platform, _ALL_DEVICES, 1, ctypes.byref(device), None)
    context = opencl.clCreateContext(None, 1, ctypes.byref(device), None, None, None)
    source = ctypes.byref(ctypes.c_char_p((SOURCE_DIRECTORY / "offload/barriers.cl").read_bytes()))
    handle = opencl.clCreateProgramWithSource(ctypes.c_void_p(context), 1, source, None, None)
    program, start = ctypes.c_void_p(handle), time.perf_counter()
    failed = opencl.clBuildProgram(program, 0, None, options.encode(), None, None)
    # PoCL generates the work-group function only when the kernel runs or its binary is queried.
    if failed or opencl.clGetProgramInfo(
        program, _PROGRAM_BINARY_SIZES, 8, ctypes.byref(size), None
    ):
        sys.exit("PoCL did not build the kernel")
    print(f"{time.perf_counter() - start:.1f}")


def main() -> None:
    counts = (4, 5, 6, 7, 8)
    print("| shape |", " | ".join(f"{count} barriers" for count in counts), "|")
    print("|---|" + "--:|" * len(counts))
    for shape in SHAPES:
        cells = (
            f"{count_barrier_sequences(shape, n)}: {measure_compile_time(shape, n)} s"
            for n in counts
        )
        print(f"| {shape.lower().replace('_', ' ')} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    _compile_in_process(sys.argv[1]) if sys.argv[1:] else main()
