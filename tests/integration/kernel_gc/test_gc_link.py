"""The GC link resolves symbols as the host link does, or every kernel is kept. No kernel is run."""

import pytest

from tests.support.build_directory import BOTH_MODES, read_images, write_script
from tests.support.lean_project import EACH_LINKER, LEAN

SCRIPT = "SECTIONS { .more : { *(.more) } } INSERT AFTER .data"


@BOTH_MODES
@EACH_LINKER
def test_archives_link_silently_with_each_linker(project, linker, mode):
    caller = project.compile_caller("thin", "use_Live")
    thin_archive = project.create_archive("libthin.a", caller, options="rcsT")
    archive = project.create_archive("lib k.a", project.compile_kernels("Live", "Dead"))
    args = [*mode, linker, project.compile_caller("main", "thin"), thin_archive, archive]
    result = project.link_with_pruner(*args, env=LEAN)
    assert (result.stdout, result.stderr) == ("", "")
    assert project.read_kernels("pruned") == {"Live"}
    report = project.run_pruner("explain", "icpx", "-fsycl", *args, env=LEAN).stdout
    assert "Dead" in report and "as stock" not in report


@pytest.mark.parametrize(("linker", "expected_kernel"), [("bfd", "Second"), ("lld", "First")])
def test_kernels_follow_the_member_that_the_linker_extracts(project, linker, expected_kernel):
    """For a symbol that two archives define, GNU ld searches forward and lld backward."""
    first, second = (
        project.create_archive(
            f"lib{name}.a",
            project.compile_kernels(name, stem=name, flags=[f"-Duse_{name}=choice"]),
        )
        for name in ("First", "Second")
    )
    middle = project.create_archive("libmiddle.a", project.compile_caller("middle", "choice"))
    args = [project.compile_caller("main", "middle"), first, middle, second, f"-fuse-ld={linker}"]
    project.assert_lean_link_keeps({expected_kernel}, *args)


@pytest.mark.parametrize(("linker", "expected_kernel"), [("bfd", "Tuned"), ("lld", "Generic")])
def test_kernels_follow_the_weak_definition_that_the_linker_binds(project, linker, expected_kernel):
    backend = "void *use_@(void *); __attribute__((weak)) void *backend() { return use_@(0); }"
    members = [
        project.compile_c("generic", backend.replace("@", "Generic") + "void first() {}"),
        project.compile_caller("second", "first"),
        project.compile_c("tuned", backend.replace("@", "Tuned") + "void third() { backend(); }"),
    ]
    args = [project.compile_caller("main", "second", "third"), f"-fuse-ld={linker}"]
    args += [project.create_archive("lib.a", *members), project.compile_kernels("Generic", "Tuned")]
    project.assert_lean_link_keeps({expected_kernel}, *args)


@pytest.mark.parametrize(("linker", "expected_kernel"), [("bfd", "Real"), ("lld", "Mock")])
def test_kernels_follow_the_linkers_meaning_of_wrap(project, linker, expected_kernel):
    """GNU ld does not redirect a call inside the defining object, and lld does."""
    source = """void *use_Real(void *);
        __attribute__((noinline)) void *solve() { return use_Real(0); }
        int main() { return !solve(); }"""
    args = [project.compile_c("main", source), project.compile_caller("__wrap_solve", "use_Mock")]
    args += [project.compile_kernels("Real", "Mock"), "-Wl,--wrap=solve", f"-fuse-ld={linker}"]
    project.assert_lean_link_keeps({expected_kernel}, *args)


def test_correct_prediction_needs_one_gc_link_and_one_host_link_by_gnu_ld(project, objects):
    """The GC link by GNU ld waits here for the host link, which only the prediction can start."""
    body = """case "$*" in
        *--gc-sections*) timeout 60 sh -c 'until [ -e linked ]; do sleep 0.01; done'; echo gc;;
        *--version*) ;;
        *) echo host; touch linked;;
    esac >> calls; exec ld "$@\""""
    linker = write_script(project / "ld.wrapper", body)
    project.assert_lean_link_keeps({"Live"}, *objects, f"--ld-path={linker}")
    assert (project / "calls").read_text().split() == ["host", "gc"]


def test_kernels_of_exported_functions_are_live(project):
    kernels = project.compile_kernels("Exported", "Local")
    (project / "map").write_text("V1 { global: use_Exported; absent; local: *; };")
    for args, expected_kernels in [
        (["-shared"], {"Exported", "Local"}),
        (["-shared", "-Wl,--version-script=map"], {"Exported"}),
        ([project.compile_caller("main"), "-rdynamic"], {"Exported", "Local"}),
        (["main.o"], set()),
    ]:
        project.assert_lean_link_keeps(expected_kernels, kernels, *args)
    assert not read_images(project / "lean")
    project.run_program("lean")


def test_callback_of_an_indirect_library_is_live(project):
    args = [project.compile_caller("main"), project.compile_kernels("Callback", "Dead")]
    project.run("icx", "-shared", project.compile_caller("inner", "use_Callback"), "-o", "inner.so")
    outer = project.compile_caller("outer", "inner")
    project.run("icx", "-shared", outer, project / "inner.so", "-o", "outer.so")
    project.assert_lean_link_keeps({"Callback"}, *args, "./outer.so")


@EACH_LINKER
@pytest.mark.parametrize("section", [".tests", ".data.tests", "tests"])
def test_sections_that_a_program_may_iterate_over_are_roots(project, linker, section):
    """No relocation refers to the entry, as in a table between markers of other objects."""
    source = f"""void *use_Live(void *), *use_Dead(void *), *unused = use_Dead;
        __attribute__((used, section("{section}"))) static void *entry = use_Live;"""
    args = [project.compile_caller("main"), project.compile_c("entry", source), linker]
    args.append(project.compile_kernels("Live", "Dead"))
    if "mold" in linker and section.startswith("."):
        project.assert_lean_link_keeps_all(f"mold cannot retain the section {section}", *args)
    else:
        project.assert_lean_link_keeps({"Live"}, *args)


def test_device_code_of_an_object_without_live_host_code_is_linked(project):
    """GNU ld would remove the `.tgtsym` of such an object, which selects the device code."""
    source = 'int first(); int main() { return *(volatile char *)"_ZTS4Live"; } void *p = first;'
    kernels = project.compile_kernels("Live", "Dead", prelude='extern "C" void first() {}')
    archive = project.create_archive("libk.a", kernels)
    project.assert_lean_link_keeps({"Live"}, project.compile_c("main", source), archive)


def test_diagnostic_and_output_options_reach_only_the_host_link(project, objects):
    options = "-Wl,-Map=map,--no-gc-sections,--reduce-memory-overheads,--fatal-warnings,-O0,-t"
    flags = [options, "-flink-huge-device-code", "-Wl,--dependency-file=deps,-z,now,-zrelro"]
    archive = project.create_archive("libk.a", objects[1])
    result = project.link_with_pruner(objects[0], archive, *flags, env=LEAN)
    assert project.read_kernels("pruned") == {"Live"} and "main.o" in result.stdout
    assert "use_Dead" in (project / "map").read_text()
    assert "pruner-" not in (project / "deps").read_text()
    headers = project.run("readelf", "-lW", "pruned").stdout
    assert "GNU_STACK" in headers and "RWE" not in headers


def test_all_kernels_are_kept_for_what_is_not_on_the_allowlist(project, objects):
    (project / "script").write_text(SCRIPT)
    (project / "libsections.so").write_text("SECTIONS { .more : { *(.more) } }")
    (project / "libscript.so").write_text("/* Lists inputs only. */ INPUT(script)")
    for flags, expected_reason in [
        (["-Wl,--traditional-format"], "'--traditional-format' is not on the allowlist"),
        (["-Wl,--defsym=next=main+16"], "'--defsym=next=main+16' is not on the allowlist"),
        (["-Wl,-T,script"], "the linker script script may place sections"),
        (["-L.", "-lscript", "-fuse-ld=lld"], "script may place sections"),
        (["./libsections.so"], "libsections.so may place sections"),
        (["-fuse-ld=gold"], "gold cannot combine"),
        (["-Wl,-e,absent"], "does not find the entry point absent"),
    ]:
        project.assert_lean_link_keeps_all(expected_reason, *objects, *flags)


def test_output_without_section_headers_keeps_all_kernels(project, objects):
    stats = project.link_lean(*objects, "-Wl,-z,nosectionheader")
    assert stats["kernels_dropped"] == 0 and "nosectionheader" in str(stats["shortcuts_off"])


def test_library_without_exports_keeps_all_kernels(project):
    kernels = project.compile_kernels("Live", "Dead", flags=["-fvisibility=hidden"])
    project.assert_lean_link_keeps_all("finds no exported symbol", "-shared", kernels)


def test_link_is_repeated_if_the_host_link_exports_more(project, objects):
    body = 'case "$*" in *--gc-sections*) exec ld "$@";; *) exec ld -E "$@";; esac'
    linker = write_script(project / "ld.wrapper", body)
    project.assert_lean_link_keeps_all("unlike the GC link", *objects, f"--ld-path={linker}")
    assert not list(project.temporary_directory.iterdir())


def test_command_without_host_link_keeps_all_kernels(project, objects):
    assert project.link_lean("-fsycl-link", *objects)["kernels_dropped"] == 0
    assert project.read_kernels() == {"Live", "Dead"}


def test_default_link_does_not_import_kernel_gc(project, objects):
    imports = project.link_with_pruner(*objects, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "pruner.sycl.link" in imports and "kernel_gc" not in imports
