"""`audit` reports the sizes of kernels and files, and counts kernels."""

import pytest

from tests.support import kernels
from tests.support.build_directory import CPU_AOT
from tests.support.clang_programs import make_cuda, make_hip

SMALL_BODY = "*p = 1;"
LARGE_BODY = "".join(f"p[{index}] = p[p[{index + 1}]] * {index} + 3;" for index in range(100))


def assert_large_kernel_dominates(build_directory, path):
    groups = build_directory.read_json_report("audit", path, "--by", "kernel")["groups"]
    sizes = {group["name"].partition("(")[0]: group["size"] for group in groups}
    assert sizes["large"] > 3 * sizes["small"] > 0


@pytest.mark.parametrize("make_language", [make_hip, make_cuda])
def test_gpu_elf_is_divided_by_symbol_size(clang_build_directory, make_language):
    language = make_language()
    (clang_build_directory / "k.cpp").write_text(
        f"__attribute__((global)) void small(int *p) {{ {SMALL_BODY} }}\n"
        f"__attribute__((global)) void large(int *p) {{ {LARGE_BODY} }}\n"
    )
    flags = [*language.flags, *language.compile_flags, "--offload-device-only", "-O2"]
    flags += ["--no-offload-arch=sm_80" if make_language is make_cuda else "--gpu-bundle-output"]
    clang_build_directory.run(language.driver, *flags, "-c", "k.cpp", "-o", "k.bin")
    assert_large_kernel_dominates(clang_build_directory, "k.bin")


@pytest.mark.parametrize("devices", ["pvc", "bmg-g21,pvc", None])
def test_intel_binary_is_divided_by_symbol_size(build_directory, devices):
    source = f"""struct small; struct large;
    void f(int *p) {{ submit<small>([=] {{ {SMALL_BODY} }});
    submit<large>([=] {{ {LARGE_BODY} }}); }}"""
    flags = [kernels.GEN, "-Xs", f"-device {devices} -exclude_ir"] if devices else [CPU_AOT]
    unit = kernels.compile_source(build_directory, "k", source, flags[0])
    library = kernels.link_shared_library(build_directory, "k.so", *flags, unit)
    assert_large_kernel_dominates(build_directory, library)


def test_range_rounding_wrappers_count_with_their_kernels(build_directory):
    source = """namespace sycl { inline namespace _V1 { template <int, bool> struct item;
    namespace detail { template <class> struct __pf_kernel_wrapper;
    template <class, int, class> struct RoundedRangeKernel; }}}
    using namespace sycl::detail; template <class> struct Named; struct Functor;
    void f(int *p) {
      submit<Named<int>>([=] { *p = 1; }); submit<__pf_kernel_wrapper<Named<int>>>([=] { *p = 2; });
      submit<Functor>([=] { *p = 3; });
      submit<RoundedRangeKernel<sycl::item<1, true>, 1, Functor>>([=] { *p = 4; });
    }"""
    unit = kernels.compile_source(build_directory, "k", source)
    report = build_directory.read_json_report("audit", unit, "--by", "kernel")
    assert {group["name"] for group in report["groups"]} == {"Named<int>", "Functor"}
    size = (build_directory / unit).stat().st_size
    assert report["units"][0]["size"] == size
    headline, *rows = build_directory.run_pruner("audit", unit, "--by", "file").stdout.splitlines()
    assert headline.endswith(f"1 object ({size / 1024:.1f} KiB), with 2 kernels")
    assert f"of {size / 1024:.1f} KiB" in rows[-1]
