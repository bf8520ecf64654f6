import pytest

from pruner.sycl.compile import device_code
from pruner.sycl.compile.device_code import Baseline
from pruner.sycl.compile.preprocessed import TranslationUnit

BASELINE = Baseline(
    {"/sycl/math.h": ["__attribute__((sycl_device)) float sinf(float) {}"]}, ["/sycl"], {}
)
LAUNCHERS = """
template <class F> void launch(F f) { get_queue().parallel_for(1, f); }
template <class F> void launch(int size, F f) { launch(f); }
struct Launcher { void operator()() { launch(0); } int size() { launch(0); } };
inline auto lambda = [] { launch(0); };
using Alias = Launcher;
typedef Launcher OldAlias;
template <class F> void run(F f, int size = get_size(1)) { launch(f); }
inline void run() {}
struct Box { int size() const { return 1; } };
"""


def create_unit(text, path="/project/a.h"):
    markers = f'# 1 "a.cpp"\n# 1 "/project/launch.h" 1\n{LAUNCHERS}\n# 1 "a.cpp" 2\n# 1 "{path}" 1'
    return TranslationUnit(f'{markers}\n{text}\n# 2 "a.cpp" 2\n'.encode())


@pytest.mark.parametrize(
    "text",
    [
        "__attribute__((sycl_device)) float sinf(float) {}",
        "__attribute__((noinline,\n  __sycl_device__\n)) void f();",
        "int f() __attribute__((sycl_device)) __attribute__((noinline));",
        '__attribute__((sycl_device)) int f() asm("g");',
        "__attribute__((sycl_device)) Box operator+(Box, Box);",
        "__attribute__((sycl_device)) int f(); __attribute__((sycl_device)) int g() { return 1; }",
        "[[using clang: sycl_kernel]] void f();",
        "[[intel::device_indirectly_callable]] void f();",
        '[[__sycl_detail__::add_ir_attributes_function("sycl-single-task-kernel", 0)]] void f();',
        "using Id = sycl::specialization_id<int>;",
        "using sycl::ext::intel::experimental::pipe;",
        '#ident "text"',
    ],
)
def test_marker_is_found(text):
    assert device_code.find_marker(create_unit(text), BASELINE).startswith("/project/a.h: ")


@pytest.mark.parametrize(
    "text",
    [
        "static std::unique_ptr<sycl::device> sycl_device;",
        "void f() { use(*sycl_device, 1); }",
        "__attribute__((sycl_device)) const Box *f(int, Box &);",
        "void copy_to_device_global_async();",
        "extern int pipe (int descriptors[2]);",
    ],
)
def test_similar_name_is_not_a_marker(text):
    assert not device_code.find_marker(create_unit(text), BASELINE)


def test_marker_is_trusted_only_on_its_own_line_of_the_toolchain():
    known = BASELINE.markers["/sycl/math.h"][0]
    assert not device_code.find_marker(create_unit(known, "/sycl/math.h"), BASELINE)
    assert device_code.find_marker(
        create_unit(known.replace("sinf", "f"), "/sycl/math.h"), BASELINE
    )


@pytest.mark.parametrize(
    ("template", "device_text", "is_accepted"),
    [
        ("int f(Box box) { @ }", "return box.size();", True),
        ("struct S { int f() const noexcept { @ } };", 'return g("}");', True),
        ("void f() { @ }", "launch(1, 0);", False),
        ("void f() { @ }", "Launcher{}();", False),
        ("void f() { @ }", "lambda();", False),
        ("void f() { @ }", "Alias{}();", False),
        ("void f() { @ }", "OldAlias launcher;", False),
        ("void f() { @ }", "run(0);", False),
        ("template <class Q> void f(Q q) { @ }", "q.submit(g);", False),
        ("constexpr bool f() { @ return false; }", "return true;", False),
        ("struct S { @ };", "int field;", False),
        ("int table[] = { @ };", "1", False),
    ],
)
def test_device_only_code_is_accepted_only_in_inert_bodies(template, device_text, is_accepted):
    device_unit, host_unit = (create_unit(template.replace("@", t)) for t in (device_text, ""))
    path = device_code.find_device_only_code(device_unit, host_unit, BASELINE, "a.cpp")
    assert path == ("" if is_accepted else "/project/a.h")


@pytest.mark.parametrize(
    ("symbol", "identifiers"),
    [("sinf", ["sinf"]), ("_Z3abs3Box", ["abs"]), ("_ZN4sycl3_V13getEv", ["sycl", "_V1", "get"])],
)
def test_symbol_name_is_split(symbol, identifiers):
    assert device_code.split_symbol_name(symbol) == identifiers
