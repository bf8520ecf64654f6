"""A kernel is attributed to the function that contains its body, skipping library wrappers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pruner import api
from pruner.util.kernel_names import format_kernel_label, format_kernel_list, get_source_function
from tests.support import kernels

LIBRARY = """
namespace lib {
template <bool B, class T> struct If { using type = T; };
template <class T> struct Array { T *data; };
template <class F> void start(const F &f) { submit<F>(f); }
template <int N, class F> void launch(int, const F &f) { [&] { start([=] { f(N); }); }(); }
template <class A, class F> typename If<(sizeof(A) > 1), void>::type each(A a, const F &f) {
  launch<256>(0, [=](int i) { f(a.data[i]); });
}
template <class F> struct Guarded { F f; void operator()() const { f(0); } };
template <void (*F)(int *)> void call(int *p) { start([=] { F(p); }); }
template <class T> void fill(Array<T> a) { start([=] { *a.data = 0; }); }
}
"""
SOURCES_BY_FUNCTION = {
    "app::Field::dot": """namespace app { struct Field { void dot(lib::Array<int>) const; };
        void Field::dot(lib::Array<int> a) const { lib::each(a, [](int &x) { x++; }); } }""",
    "app::scale": """namespace app { template <class T> T scale(lib::Array<T> a) {
        lib::each(a, [](auto &x) { x *= 2; }); return 0; }
        template int scale(lib::Array<int>); }""",
    "app::Sum::operator+=": """namespace app { struct Sum { void operator+=(int *); };
        void Sum::operator+=(int *p) { lib::launch<1>(0, [=](int) { ++*p; }); } }""",
    "{anonymous}::hidden": """namespace { void hidden(int *p) {
        auto body = [=](int) { ++*p; }; lib::start(lib::Guarded<decltype(body)>{body}); } }
        void use(int *p) { hidden(p); }""",
    "main": "int main() { int *p = 0; lib::launch<1>(0, [=](int) { ++*p; }); }",
    "negate": "void negate(int *p) { *p = -*p; } template void lib::call<negate>(int *);",
    "lib::launch<Twice>": """struct Twice { int *p; void operator()(int) const { *p *= 2; } };
        void twice(int *p) { lib::launch<1>(0, Twice{p}); }""",
    "lib::fill": "template void lib::fill(lib::Array<float>);",
    "Named": "struct Named; void named(int *p) { submit<Named>([=] { ++*p; }); }",
}


def test_kernel_is_attributed_to_innermost_function(build_directory):
    unit = build_directory / kernels.compile_source(
        build_directory, "uses", LIBRARY + "\n".join(SOURCES_BY_FUNCTION.values())
    )
    units = api.scan([unit]).units
    assert {group.name for group in api.group(units, ["function"])} == set(SOURCES_BY_FUNCTION)
    assert "lib::launch::lambda::lambda" in {group.name for group in api.group(units, ["template"])}


@pytest.mark.parametrize(
    ("symbol", "function", "label"),
    [
        ("__omp_offloading_fe01_2c41a_main_l12", "main", "main at line 12"),
        ("__omp_offloading_30_9f__ZN3qmc6SplineIdE4evalEi_l7_1", "qmc::Spline::eval", None),
        ("_ZTS4BareILi3EE", "Bare", "Bare<3>"),
        ("_Z4axpyIfEvPT_", "axpy", "void axpy<float>(float*)"),
        ("plain_c", "plain_c", "plain_c"),
    ],
)
def test_labels_of_openmp_and_plain_kernels(symbol, function, label):
    assert get_source_function(symbol) == function
    assert format_kernel_label(symbol) == (label or f"{function} at line 7")


def test_kernel_list_groups_by_function():
    symbols = ["a", *(f"_ZTSZ3dotvEUlvE{number}_" for number in range(4)), "b", "c"]
    assert format_kernel_list(symbols, max_count=2) == "dot (4 kernels), a and 2 more"


@given(
    st.lists(st.sampled_from(["Z", "N", "I", "E", "1a", "v", "UlvE_", "cl", "lt", "XadL_Z", "S_"]))
)
def test_label_length_is_bounded(parts):
    assert 0 < len(format_kernel_label("_ZTS" + "".join(parts))) < 130
