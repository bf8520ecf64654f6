"""`check` finds the device code and the lost kernels of OpenMP, CUDA and HIP files."""

import shutil

import pytest

from fixtures.objects import compile_fixture
from fixtures.toolchains import CLANG, get_gcc_offload_command
from pruner import api
from tests.support import samples
from tests.support.clang_programs import NEW_DRIVER, make_openmp

CLANG_COMMAND = [CLANG.get_tool_path("clang++"), *CLANG.get_common_flags()]
SHARED_LINK = [*CLANG_COMMAND, "-shared"]
HIP_FLAGS = ["-x", "hip", "-nogpulib", "--offload-arch=gfx90a"]
CUDA_FLAGS = ["-x", "cuda", "-nogpulib", "--offload-arch=sm_80"]


def list_findings(path, **policy):
    report = api.check([path], api.Policy(**policy))
    assert not report.problems
    return [(finding.rule, finding.subject) for finding in report.findings]


def compile_registered_kernels(*flags):
    argv = [*CLANG_COMMAND, "-nogpuinc", *flags]
    return compile_fixture(argv, "offload/registered.cu", CLANG.env)


def test_relocatable_openmp_output_has_an_image(build_directory):
    openmp = make_openmp(devices="gfx90a")
    units = [openmp.compile_unit(build_directory, "kernel")]
    units.append(openmp.compile_unit(build_directory, "function", "-DFACTOR=2"))
    build_directory.run(*openmp.make_link_command("-r", *units), "-o", "r.o", env=CLANG.env)
    build_directory.run(*SHARED_LINK, "r.o", "-o", "r.so", env=CLANG.env)
    for path in (build_directory / "r.o", build_directory / "r.so"):
        assert list_findings(path, no_device_code=True) == [("device-code", "amdgcn-gfx90a")]
        assert list_findings(path, required_targets=("gfx90a",)) == []

    build_directory.run("objcopy", "--rename-section=.llvm.offloading.relocatable=.other", "r.o")
    (problem,) = api.check([build_directory / "r.o"], api.Policy()).problems
    assert problem.cause == "registered openmp code is not in a known section"


def test_gcc_offload_code_is_device_code(build_directory):
    gcc = get_gcc_offload_command()
    unit = compile_fixture([*gcc, "-DKERNEL"], "offload/openmp.c")
    assert list_findings(unit, no_device_code=True) == [("device-code", "unknown")]
    assert list_findings(compile_fixture(gcc, "offload/openmp.c"), no_device_code=True) == []

    build_directory.run(*gcc, "-foffload-options=-march=sm_80", "-s", unit, "-o", "app")
    program = build_directory / "app"
    assert list_findings(program, no_device_code=True) == [("device-code", "nvptx64-sm_80")]
    assert list_findings(program, required_targets=("sm_80",)) == []


def test_amd_code_object_registered_with_libgomp_is_an_image(build_directory):
    """Embed the image in writable data, as GCC's mkoffload for AMD does."""
    flags = ["--offload-device-only", "--no-gpu-bundle-output", "-DKERNEL"]
    (build_directory / "image.c").write_text(
        f'unsigned char code[] = {{\n#embed "{samples.compile_hip(*flags)}"\n}};\n'
        "void GOMP_offload_register_ver(void *);\n"
        "void register_image(void) { GOMP_offload_register_ver(code); }\n"
    )
    build_directory.run(*get_gcc_offload_command(), "-shared", "-fPIC", "image.c", "-o", "k.so")
    expected = [("device-code", "amdgcn-gfx90a")]
    assert list_findings(build_directory / "k.so", no_device_code=True) == expected


@pytest.mark.parametrize("link_flags", [["-c"], ["-shared", "-fPIC"]])
@pytest.mark.parametrize("function", ["__tgt_register_lib", "GOMP_offload_register_ver"])
def test_registration_without_images_is_not_host_only(build_directory, function, link_flags):
    source = f'extern "C" void {function}(); void register_images() {{ {function}(); }}'
    (build_directory / "caller.cpp").write_text(source)
    build_directory.run(*CLANG_COMMAND, *link_flags, "caller.cpp", "-o", "caller", env=CLANG.env)
    report = api.check([build_directory / "caller"], api.Policy(no_device_code=True))
    assert report.status == 2 and "registration function" in report.problems[0].cause


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_openmp_link_without_offload_arch_loses_kernel(build_directory, linker):
    unit = make_openmp(devices="gfx90a").compile_unit(build_directory, "kernel")
    build_directory.run(*SHARED_LINK, f"-fuse-ld={linker}", "-s", unit, "-o", "k.so", env=CLANG.env)
    expected = [("lost-kernel", "__omp_offloading__Z7computei_l6")]
    assert list_findings(build_directory / "k.so") == expected


def test_hip_archive_with_other_xnack_setting_loses_kernel(build_directory):
    flags = ["-fPIC", "-O2", "-fgpu-rdc"]
    argv = [*CLANG_COMMAND, *flags, "-nogpuinc", "-x", "hip", "-nogpulib", "-DKERNEL"]
    member = compile_fixture([*argv, "--offload-arch=gfx90a:xnack-"], "offload/gpu.cu", CLANG.env)
    shutil.copy(member, build_directory / "member.o")
    archive = build_directory.create_archive("libmember.a", "member.o")
    inputs = [compile_registered_kernels(*flags, *HIP_FLAGS), "-Wl,-u,_Z7on_hostv", archive]
    link = [*SHARED_LINK, *flags, "--hip-link", "--offload-arch=gfx90a"]
    build_directory.run(*link, *inputs, "-o", "k.so", env=CLANG.env)
    assert list_findings(build_directory / "k.so") == [("lost-kernel", "_Z4fillPi")]


@pytest.mark.parametrize(
    ("compile_flags", "link_flags"),
    [
        ([*HIP_FLAGS, "-O0", "-fno-pic"], ["-no-pie"]),
        ([*HIP_FLAGS, "-O2", "-fPIC", "-fno-plt"], ["-shared"]),
        ([*CUDA_FLAGS, "-O2", "-fPIC"], ["-shared", "-fuse-ld=lld"]),
        ([*CUDA_FLAGS, "-O2", "-fPIC", "-fgpu-rdc", NEW_DRIVER], ["-shared", "--offload-link"]),
    ],
)
def test_only_kernel_hidden_from_device_compile_is_lost(build_directory, compile_flags, link_flags):
    unit = compile_registered_kernels(*compile_flags, "-DLOST")
    link = [*CLANG_COMMAND, *link_flags, "-s", "-Wl,--unresolved-symbols=ignore-all"]
    build_directory.run(*link, unit, "-o", "linked", env=CLANG.env)
    assert list_findings(build_directory / "linked") == [("lost-kernel", "_Z6hiddenPi")]


def test_nvcc_kernel_is_lost_only_without_its_image(build_directory):
    unit, empty_unit = samples.compile_with_nvcc("-DKERNEL"), samples.compile_with_nvcc()
    build_directory.run(*SHARED_LINK, unit, "-s", "-o", "k.so", env=CLANG.env)
    assert list_findings(build_directory / "k.so") == []

    build_directory.run("objcopy", "--dump-section=.nv_fatbin=empty.fatbin", empty_unit, "copy.o")
    build_directory.run("objcopy", "--update-section=.nv_fatbin=empty.fatbin", unit, "empty.o")
    build_directory.run(*SHARED_LINK, "empty.o", "-s", "-o", "k.so", env=CLANG.env)
    assert list_findings(build_directory / "k.so") == [("lost-kernel", "_Z4fillPi")]


@pytest.mark.parametrize("option", ["required_targets", "allowed_targets"])
def test_finding_suggests_nearest_target(option):
    report = api.check([samples.compile_hip("-DKERNEL")], api.Policy(**{option: ("gfx9a",)}))
    (finding,) = report.findings
    assert finding.message.endswith("(unknown target 'gfx9a'; did you mean 'gfx90a'?)")
