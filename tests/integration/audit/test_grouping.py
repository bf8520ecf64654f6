"""Templates, totals and savings."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixtures.toolchains import get_nvidia_flags
from pruner import api
from pruner.audit.reports.grouping import GROUP_LEVELS
from tests.support import samples
from tests.support.audits import scan_units
from tests.support.build_directory import CPU_AOT, NO_RDC
from tests.support.kernels import GEN, compile_kernel, compile_source, link_shared_library

PER_KERNEL = "-fsycl-device-code-split=per_kernel"
KOKKOS = """
namespace Kokkos {
struct SYCL; template <class...> struct RangePolicy;
namespace Impl {
struct SYCLInternal { struct Memory; template <class, class, bool> struct SYCLFunctionWrapper; };
template <class, class> struct FunctorWrapperRangePolicyParallelFor {
  int *p; void operator()() const { ++*p; }
};
template <class, class, class> struct CombinedFunctorReducer;
template <class, class, class> struct ParallelReduce {
  template <class T> static RangePolicy<T> *launch(T *p) {
    auto body = [=] { ++*p; }; submit<decltype(body)>(body); return nullptr;
  }
};
}}
using namespace Kokkos; using namespace Impl;
namespace app { template <class> struct Axpy; struct Dot; }
template <class F> using For = FunctorWrapperRangePolicyParallelFor<
    SYCLInternal::SYCLFunctionWrapper<F, SYCLInternal::Memory, true>, RangePolicy<SYCL>>;
template <class F> void launch(int *p) { submit<F>(F{p}); }
void step(int *p) {
  auto body = [=] { --*p; };
  launch<For<app::Axpy<int>>>(p); launch<For<app::Axpy<long>>>(p); launch<For<decltype(body)>>(p);
  ParallelReduce<CombinedFunctorReducer<app::Dot, int, void>, RangePolicy<SYCL>, SYCL>::launch(p);
}
"""


def measure_units(*paths):
    return scan_units(*paths, measure=True)


def get_group_sizes(path, level):
    return {group.name: group.size for group in api.group(measure_units(path), [level])}


def get_total_size(path):
    return sum(get_group_sizes(path, "file").values())


def get_savings(path):
    savings = api.savings(measure_units(path))
    assert [saving.size for saving in savings] == sorted(
        (saving.size for saving in savings), reverse=True
    )
    assert all(saving.step for saving in savings)
    return {saving.name: saving.size for saving in savings}


def test_template_name_skips_sycl_wrappers():
    names = set(get_group_sizes(samples.compile_sycl("wrapped"), "template"))
    assert names == {"app::Named", "app::Functor", "app::Summed", "app::submit::lambda0"}


def test_template_name_skips_kokkos_wrappers(build_directory):
    names = get_group_sizes(
        build_directory / compile_source(build_directory, "k", KOKKOS), "template"
    )
    assert set(names) == {"app::Axpy", "app::Dot", "step::lambda"}


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        ("plain_c", "plain_c"),
        ("_Z4fillIiEvPT_", "fill"),
        ("_ZTSN1a1BIiE1CILb1EEE", "a::B::C"),
        ("_ZTSN12_GLOBAL__N_11KIiEE", "{anonymous}::K"),
        ("_ZTSZN1AlsEiEUlvE_", "A::lambda"),
        ("_ZTSZ1fILi1EENSt9enable_ifIXgtT_Li0EEbE4typeEvEUlvE_", "f::lambda"),
        ("_ZTSN1a4LongI" + "i" * 5000 + "EE", "a::Long"),
    ],
    ids=lambda value: value[:30],
)
def test_template_name_omits_arguments(symbol, expected):
    assert api.template(symbol) == expected


@st.composite
def generate_codes(draw):
    names = draw(st.lists(st.sampled_from(["_ZTS1AIiE", "_ZTS1AIlE", "_ZTS1B"]), unique=True))
    weights = draw(st.just([]) | st.tuples(*[st.integers(0, 99)] * len(names)))
    devices = [api.Device(name, draw(st.integers(0, 999))) for name in draw(st.sets(st.text("ab")))]
    size = sum(device.size for device in devices) + draw(st.integers(0, 999))
    kernels, digest = tuple(map(api.Kernel, names)), repr((names, weights, devices))
    fields = ("image", "sycl", draw(st.text("xy")), "spirv", size, digest, "needed", "", kernels)
    return api.Code(*fields, devices=tuple(devices), kernel_weights=tuple(weights))


@given(
    st.lists(st.lists(generate_codes(), max_size=3), max_size=3),
    st.permutations(GROUP_LEVELS),
    st.integers(1, 5),
)
def test_group_sizes_sum_to_total(files, levels, depth):
    def sum_verified_sizes(groups):
        assert all(
            not group.children or sum_verified_sizes(group.children) == group.size
            for group in groups
        )
        return sum(group.size for group in groups)

    units = [
        api.Unit(str(index), str(index), "linked", tuple(file_codes))
        for index, file_codes in enumerate(files)
    ]
    assert sum_verified_sizes(api.group(units, levels[:depth])) == sum(
        code.size for file_codes in files for code in file_codes
    )


@pytest.mark.parametrize("target", [[], [GEN, "-Xs", "-device tgllp,dg1"]], ids=["jit", "gpu"])
def test_kernel_share_is_proportional_and_marked_as_estimate(build_directory, target):
    long = " ".join(f"p[{n}] *= p[{n + 1}];" for n in range(60))
    submits = " ".join(f"submit<Small<{n}>>([=] {{ *p = {n}; }});" for n in (1, 2))
    small = f"template <int> struct Small; void f(int *p) {{ {submits} }}"
    object_file = compile_kernel(
        build_directory, "k", *target, name="Large", body=long, before=small
    )
    for path in (object_file, link_shared_library(build_directory, "k.so", *target, object_file)):
        (file,) = api.group(measure_units(build_directory / path), ["file", "template"])
        large, others = file.children
        assert (large.name, others.name) == ("Large", "Small") and large.size > 5 * others.size
        assert (file.estimated, large.estimated, others.estimated) == (False, True, True)
    split = measure_units(
        build_directory
        / link_shared_library(build_directory, "split.so", *target, PER_KERNEL, object_file)
    )
    assert not any(group.estimated for group in api.group(split, ["template"]))


def test_estimated_savings_match_measured_savings(build_directory):
    defines = ["-DNUMBER=1", "-DKERNELS=40"]
    plain, debug = (
        build_directory.compile_sycl_object("kernels", *defines),
        build_directory.compile_sycl_object("kernels", *defines, "-g", out="g.o"),
    )
    split = build_directory / link_shared_library(build_directory, "split.so", PER_KERNEL, plain)
    unsplit = build_directory / link_shared_library(build_directory, "whole.so", plain)
    compressed = build_directory / link_shared_library(
        build_directory, "packed.so", PER_KERNEL, "--offload-compress", plain
    )
    with_debug_info = build_directory / link_shared_library(build_directory, "debug.so", debug)
    assert get_savings(split) == {
        "compression": pytest.approx(get_total_size(split) - get_total_size(compressed), rel=0.1),
        "per_kernel": pytest.approx(get_total_size(split) - get_total_size(unsplit), rel=0.25),
    }
    assert get_savings(with_debug_info)["debug info"] == pytest.approx(
        get_total_size(with_debug_info) - get_total_size(unsplit), rel=0.1
    )
    assert list(get_savings(unsplit)) == ["compression"] and "compression" not in get_savings(
        compressed
    )


def test_debug_info_saving_requires_debug_build(build_directory):
    for debug in ([], ["-O2", "-g"]):
        flags = [*get_nvidia_flags(), *debug]
        path = build_directory / link_shared_library(
            build_directory, "k.so", *flags, compile_kernel(build_directory, "k", *flags)
        )
        assert ("debug info" in get_savings(path)) == bool(debug)


def test_repeated_and_empty_images_and_extra_targets_are_counted_exactly(build_directory):
    units = [
        build_directory.compile_sycl_object("bare", "-DNUMBER=1", out=f"{n}.o") for n in range(3)
    ]
    merged = get_total_size(
        build_directory / link_shared_library(build_directory, "merged.so", *units)
    )
    unmerged = build_directory / link_shared_library(
        build_directory, "apart.so", NO_RDC, *units, compile_source(build_directory, "empty", "")
    )
    assert (
        get_savings(unmerged)["repeated images"] + get_savings(unmerged)["empty images"]
        == get_total_size(unmerged) - merged
    )
    assert get_savings(unmerged)["repeated images"] == 2 * merged
    flags = ["-fsycl-targets=spir64,spir64_gen", "-Xsycl-target-backend=spir64_gen"]
    source = compile_kernel(build_directory, "k", flags[0])
    two_targets = build_directory / link_shared_library(
        build_directory, "two.so", *flags, "-device tgllp,dg1", source
    )
    targets = {
        name: size for name, size in get_savings(two_targets).items() if name.startswith("target")
    }
    assert targets == {
        f"target spir64_gen-{name}": get_group_sizes(two_targets, "target")[
            f"sycl spir64_gen-{name}"
        ]
        for name in ("tgllp", "dg1")
    }


def test_audit_and_explain_agree_on_every_object(build_directory):
    source = (
        "struct K; void f(int *p) { submit<K>([=] [[sycl::reqd_sub_group_size(4)]] { ++*p; }); }"
    )
    for flags in ([NO_RDC, "-fsycl-targets=intel_gpu_acm_g10"], [NO_RDC, CPU_AOT], [NO_RDC], []):
        objects = [
            compile_source(build_directory, "narrow", source, "-std=c++23", *flags),
            compile_source(build_directory, "empty", "", *flags),
            compile_kernel(build_directory, "k", *flags),
        ]
        explained = build_directory.read_json_report(
            "explain", "icpx", "-fsycl", "-shared", *flags, *objects
        )["units"]
        audited = [
            unit.holding for unit in measure_units(*(build_directory / name for name in objects))
        ]
        assert [unit["verdict"] for unit in explained] == [
            {"kernels": "needed", "empty payloads": "empty"}[holding] for holding in audited
        ]
        assert audited.count("kernels") == (1 if "acm" in str(flags) else 2)


@pytest.mark.parametrize(
    ("devices", "name", "deduplicated_devices"),
    [
        ("bmg-g21,bmg,pvc", "bmg-g21 is identical to bmg", "bmg,pvc"),
        ("acm-g10,ats-m150,pvc", "two copies for acm-g10", "acm-g10,pvc"),
    ],
)
def test_identical_binaries_for_two_devices_are_a_saving(
    build_directory, devices, name, deduplicated_devices
):
    source, gen = (
        compile_kernel(build_directory, "k", "-fsycl-targets=spir64_gen"),
        "-fsycl-targets=spir64_gen",
    )
    before = build_directory / link_shared_library(
        build_directory, "before.so", gen, "-Xs", f"-device {devices}", source
    )
    after = build_directory / link_shared_library(
        build_directory, "after.so", gen, "-Xs", f"-device {deduplicated_devices}", source
    )
    assert get_savings(before)[name] == pytest.approx(
        get_total_size(before) - get_total_size(after), abs=200
    )
    assert name not in get_savings(after)
    assert not api.check([after], api.Policy(required_targets=tuple(devices.split(",")))).findings
