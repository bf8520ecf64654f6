"""Which names, and which calls to the SYCL runtime, make kernels live. No kernel is run."""

import pytest

from tests.support.lean_project import EACH_LINKER, LEAN, SECTIONS

ENUMERATING_FUNCTIONS = [
    *("lists_all", "lists_bundle", "counts_images", "asks_if_empty", "asks_for_constant"),
    *("asks_for_any", "gets_by_name", "asks_by_name", "selects", "goes_native", "get_cl_kernel"),
]


def link_enumerating_library(project, path, *exported_functions):
    (project / "map").write_text(f"{{ global: {';'.join(exported_functions)}; local: *; }};")
    flags = ["-shared", "-Wl,--version-script=map,--gc-sections", "-lOpenCL", "-lsycl"]
    project.run("icpx", project.compile_sycl_object("nameless", *SECTIONS), *flags, "-o", path)


def test_live_code_that_enumerates_kernels_keeps_all(each_project):
    project = each_project
    args = [project.compile_caller("main", "use_Live"), project.compile_kernels("Live", "Dead")]
    args += [project.compile_sycl_object("nameless", *SECTIONS), "-lOpenCL"]
    project.assert_lean_link_keeps({"Live"}, *args, "-Wl,-u,makes_bundle")
    for function in ENUMERATING_FUNCTIONS:
        project.assert_lean_link_keeps_all("live code calls", *args, f"-Wl,-u,{function}")


def test_library_that_inspects_bundles_keeps_all_only_if_a_bundle_is_created(project, objects):
    """oneMKL inspects only the bundles that it builds from source."""
    link_enumerating_library(project, "libinner.so", "counts_images")
    project.assert_lean_link_keeps({"Live"}, *objects, "./libinner.so")
    link_enumerating_library(project, "libinner.so", "counts_images", "makes_bundle")
    project.assert_lean_link_keeps_all("kernel_bundle::begin", *objects, "./libinner.so")


def test_direct_or_indirect_library_that_enumerates_kernels_keeps_all(project, objects):
    (project / "lib").mkdir()
    link_enumerating_library(project, "lib/libinner.so", "lists_all")
    outer = ["icx", "-shared", project.compile_caller("outer"), "-Llib", "-linner"]
    project.run(*outer, "-Wl,-rpath,$ORIGIN/lib", "-o", "librpath.so")
    project.run(*outer, "-o", "libouter.so")
    reason = "libinner.so calls get_kernel_ids"
    project.assert_lean_link_keeps_all(reason, *objects, "-Llib", "-linner")
    project.assert_lean_link_keeps_all(reason, *objects, "./librpath.so")
    project.assert_lean_link_keeps_all("libinner.so, which is not found", *objects, "./libouter.so")
    project.env["LD_RUN_PATH"] = str(project / "lib")
    project.assert_lean_link_keeps_all(reason, *objects, "./libouter.so")


def test_library_that_only_dead_code_needs_is_analyzed(project, objects):
    """The host link needs the library, and so loads it, although the GC link does not."""
    link_enumerating_library(project, "libinner.so", "lists_all")
    args = [project.compile_caller("unused", "lists_all"), "-Wl,--as-needed", "./libinner.so"]
    project.assert_lean_link_keeps_all("get_kernel_ids", *objects, *args, "-fuse-ld=lld")


def test_enumerating_the_kernels_of_a_lean_library_prints_a_warning(project):
    kernels = project.compile_kernels("Hidden", flags=["-fvisibility=hidden"])
    project.link_lean("-shared", kernels, project.compile_caller("exported"), out="libk.so")
    args = [project.compile_caller("main", "lists_all"), "-lOpenCL", "./libk.so"]
    args.append(project.compile_sycl_object("nameless", *SECTIONS))
    warning = project.link_with_pruner(*args, env=LEAN).stderr
    assert "live code calls get_kernel_ids" in warning and "dropped kernels of ./libk.so" in warning


@pytest.mark.parametrize("function", ["_ZN4sycl3_V17handler8finalizeEv", "__sycl_register_lib"])
def test_name_in_a_shared_library_is_live(project, function):
    source = f'void {function}(); const char *launch() {{ {function}(); return "_ZTS6Remote"; }}'
    project.run("icx", "-shared", project.compile_c("launcher", source), "-o", "launcher.so")
    args = [project.compile_caller("main"), project.compile_kernels("Remote", "Dead")]
    project.assert_lean_link_keeps({"Remote"}, *args, "./launcher.so")


@EACH_LINKER
@pytest.mark.parametrize(
    "statement",
    [
        'return "kernel _ZTS9PISTACHIO"',
        'static char names[2][16] = {"", "_ZTS9PISTACHIO"}; return names',
        'return "_ZTS9P"',
        "*out = 0x5349503953545a5f; return 0",
        'static const char pool[8] = "_ZTS9PIS"; return pool',
    ],
    ids=["tail", "table", "prefix", "movabs", "constant"],
)
def test_live_copy_or_piece_of_a_name_counts_despite_a_dead_copy(project, linker, statement):
    holder = project.compile_c("holder", f"const void *hold(long *out) {{ {statement}; }}", "-O2")
    args = [project.compile_caller("main", "hold"), holder, linker, "-Wl,-O2"]
    kernels = project.compile_kernels("PISTACHIO", "Dead")
    project.assert_lean_link_keeps({"PISTACHIO"}, *args, kernels)


@pytest.mark.parametrize(
    ("statement", "expected_kernels"),
    [
        ('__builtin_memcpy(out, "_ZTS1A", 6)', {"A"}),
        ("*(int *)out = 0x53545a5f", {"A", "Longer"}),
    ],
    ids=["short name", "unknown name"],
)
def test_four_byte_operand_keeps_each_name_that_it_may_start(project, statement, expected_kernels):
    holder = project.compile_c("holder", f"void hold(long *out) {{ {statement}; }}", "-O2")
    args = [project.compile_caller("main", "hold"), holder, project.compile_kernels("A", "Longer")]
    project.assert_lean_link_keeps(expected_kernels, *args)


def test_name_in_an_object_with_host_asan_is_live(project):
    source = 'const char *get_name() { return "_ZTS4Live"; }'
    args = [project.compile_c("asan", source, "-fsanitize=address"), "-lasan"]
    args += [project.compile_caller("main", "get_name"), project.compile_kernels("Live", "Dead")]
    project.assert_lean_link_keeps({"Live"}, *args)
