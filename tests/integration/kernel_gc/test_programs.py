"""Real SYCL programs, linked lean and run on the CPU device."""

from fixtures.objects import SOURCE_DIRECTORY
from tests.support.build_directory import (
    BOTH_MODES,
    CPU_AOT,
    NO_RDC,
    PER_KERNEL,
    parametrize_by_compiler,
    read_images,
)
from tests.support.kernels import DEPENDENCIES, DEVICE, compile_source
from tests.support.lean_project import SECTIONS

NEW_DRIVER = "--offload-new-driver"


def run_and_compare_with_stock(project, *args):
    """Link `args` as stock and lean. Return the programs' output, and the dropped kernels."""
    project.link_with_stock(*args)
    stats = project.link_lean(*args)
    output = project.run_program("lean")
    assert output == project.run_program("stock") and "threw" not in output
    dropped_kernels = project.read_kernels("stock") - project.read_kernels("lean")
    assert stats["kernels_dropped"] == len(dropped_kernels)
    return output, dropped_kernels


@parametrize_by_compiler(
    "host_compiler",
    current={"icpx": "icpx", "g++": "g++"},
    older={"icpx": "icpx"},
    fixture="each_project",
)
def test_kernels_are_live_for_every_launch_api_and_name_length(each_project, host_compiler):
    flags = ["-O3", *SECTIONS]
    if host_compiler == "g++":
        options = " ".join(["-O3", "-fPIC", "-std=c++17", "-w", *SECTIONS])
        flags = ["-fsycl-host-compiler=g++", f"-fsycl-host-compiler-options={options}"]
    args = [
        *each_project.compile_host_units(),
        each_project.compile_sycl_object("launches", *flags),
    ]
    output, dropped_kernels = run_and_compare_with_stock(each_project, *args)
    assert "lengths: 123" in output and "ways: 5060708091011" in output
    assert "kernel ids: 4284" in output
    assert dropped_kernels == {"Dead"}


@parametrize_by_compiler(
    "mode", current={"rdc": []}, older={"no-rdc": [NO_RDC]}, fixture="each_project"
)
def test_device_globals_and_constants_of_dead_kernels_stay_usable(each_project, mode):
    args = [*each_project.compile_host_units(), PER_KERNEL, *mode]
    args.append(each_project.compile_sycl_object("half_used", *SECTIONS))
    output, dropped_kernels = run_and_compare_with_stock(each_project, *args)
    assert "shared: 41\nscoped: 42\nconstant: 43" in output
    assert dropped_kernels == {"Idle", "IdleConstant"}


def test_virtual_functions_and_free_function_kernels_are_kept(project):
    args = [*project.compile_host_units(), project.compile_sycl_object("indirect", *SECTIONS)]
    args.append(project.compile_sycl_object("indirect", "-DFREE_FUNCTION", *SECTIONS, out="free.o"))
    output, dropped_kernels = run_and_compare_with_stock(project, *args)
    assert "area: 36" in output and "free function: 7" in output
    assert dropped_kernels == {"Unused"}


def test_library_keeps_its_exported_device_functions(project):
    source = f"{DEVICE} long twice(long value) {{ return 2 * value; }}"
    args = ["-shared", DEPENDENCIES, compile_source(project, "twice", source)]
    args.append(project.compile_kernels("Idle", flags=["-fvisibility=hidden"]))
    assert project.link_lean(*args)["kernels_dropped"] == 1
    assert [image[1] for image in read_images(project / "lean")] == [("_Z5twicel",)]


def test_aot_link_with_precompiled_device_code(project):
    args = [project.compile_host_object("main"), project.compile_sycl_object("queue")]
    args.append(project.compile_sycl_object("basic", CPU_AOT, NO_RDC))
    args.append(project.compile_sycl_object("pool", "-DNUMBER=1", CPU_AOT, *SECTIONS))
    output, dropped_kernels = run_and_compare_with_stock(project, CPU_AOT, NO_RDC, *args)
    assert "sine: 909" in output and "constructor: 100" in output and len(dropped_kernels) == 6


def test_new_offload_driver_drops_dead_kernels(project):
    args = [project.compile_host_object("main"), project.compile_sycl_object("queue", NEW_DRIVER)]
    args.append(project.compile_sycl_object("pool", "-DNUMBER=1", NEW_DRIVER, *SECTIONS))
    output, dropped_kernels = run_and_compare_with_stock(project, NEW_DRIVER, *args)
    assert "constructor: 100" in output and len(dropped_kernels) == 6


def test_source_on_the_link_command_loses_its_dead_kernels(project):
    args = [*project.compile_host_units(), SOURCE_DIRECTORY / "sample/pool.cpp", "-DNUMBER=1"]
    assert project.link_lean(*args, *SECTIONS)["kernels_dropped"] == 6
    assert "constructor: 100" in project.run_program("lean")


@BOTH_MODES
def test_names_in_debug_information_are_not_live(project, mode):
    pool = project.compile_sycl_object("pool", "-DNUMBER=1", "-g", "-O0", *SECTIONS)
    args = ["-g", *mode, *project.compile_host_units(), pool]
    output, dropped_kernels = run_and_compare_with_stock(project, *args)
    assert "constructor: 100" in output and len(dropped_kernels) == 6
