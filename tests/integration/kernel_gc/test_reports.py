"""How `diff`, `check`, `explain` and `audit` report a lean link."""

import json

import pytest

from tests.support.lean_project import EACH_TARGET, LEAN, SECTIONS, get_target_flags


def run_explain(project, *args):
    return project.run_pruner("explain", "icpx", "-fsycl", *args, env=LEAN).stdout


@EACH_TARGET
def test_diff_accepts_only_dead_kernels_and_names(project, target):
    flags, link_flags = get_target_flags(target)
    args = [project.compile_kernel_with_local_names(name, flags) for name in ("Idle", "Whole")]
    args += [project.compile_caller("main", "use_Whole", "use_Live"), *link_flags]
    project.link_with_stock(project.compile_kernels("Dead", "Live", flags=flags), *args)
    project.link_lean("k.o", *args)
    output = project.run_pruner("diff", "--lean", "stock", "lean").stdout
    assert "only in dead kernels and names" in output and "removed: dead" in output
    assert "changed: only dead kernels" in output
    assert project.read_json_report("diff", "lean", "stock", status=1)["lean_only"]

    project.compile_kernels("Dead", "Live", flags=flags, body="*p -= 9 * {number}")
    project.link_lean("k.o", *args)
    assert not project.read_json_report("diff", "--lean", "stock", "lean", status=1)["lean_only"]
    output = project.run_pruner("diff", "--lean", "stock", "lean", status=1).stdout
    assert "only dead kernels" not in output


def test_diff_rejects_the_lean_file_as_first_argument(project, objects):
    project.link_with_stock(*objects)
    project.link_lean(*objects)
    assert "STOCK LEAN" in project.run_pruner("diff", "--lean", "lean", "stock", status=2).stderr
    assert "--lean" not in project.run_pruner("diff", "lean", "stock", status=1).stdout


def test_diff_does_not_label_a_missing_kernel_as_dead(project, objects):
    project.link_with_stock(*objects, project.compile_kernels("More", stem="more"))
    project.link_lean(*objects)
    kernels = project.read_json_report("diff", "--lean", "stock", "lean", status=1)["kernels"]
    removed = {item["name"]: item["lean_only"] for item in kernels if item["change"] == "removed"}
    assert removed == {"_ZTS4Dead": True, "_ZTS4More": False}


@pytest.mark.parametrize("flags", [[], ["-s", "-Wl,--gc-sections"], ["-fuse-ld=lld"]])
def test_check_does_not_report_dead_kernels_as_lost(project, objects, flags):
    project.link_lean(*objects, *flags)
    project.run("strip", "lean")
    project.run_pruner("check", "lean")
    project.run("objcopy", "--remove-section=.note.pruner", "lean")
    if "-s" not in flags:
        assert "lost-kernel" in project.run_pruner("check", "lean", status=1).stdout


def test_explain_lists_dead_kernels_or_the_reason_to_keep_all(project, objects):
    main, kernels = objects
    archive = project.create_archive("libk.a", kernels, project.compile_kernels("Unused", stem="u"))
    report = project.read_json_report("explain", "icpx", "-fsycl", main, archive, env=LEAN)["lean"]
    assert report["dead_kernels"] == ["_ZTS4Dead"] and report["kernels"] == 2
    output = run_explain(project, main, archive)
    assert "1 of 2 kernels" in output
    assert "-ffunction-sections" not in output and "may be kept" not in output
    assert "not on the allowlist" in run_explain(project, *objects, "-Wl,--traditional-format")
    assert not (project / "a.out").exists()

    project.compile_kernels("Live", "Dead", flags=["-fno-function-sections"])
    output = run_explain(project, *objects)
    assert "-ffunction-sections -fdata-sections" in output and "0 of 2" in output
    project.link_lean(*objects)
    assert "(hit)" in run_explain(project, *objects)


def test_explain_gives_the_reasons_to_keep_some_kernels(project, objects):
    entry = 'void use_Dead(); __attribute__((section(".tests"))) void *entry = use_Dead;'
    piece = "__attribute__((constructor)) void f() { volatile long x = 0x6165443453545a5f; }"
    lto_object = project.compile_kernels("Live", stem="lto", flags=["-flto"])
    for args, expected_reason in [
        ([*objects, "-rdynamic"], "exported symbols is live"),
        ([*objects, project.compile_c("entry", entry)], "may iterate over .tests"),
        ([*objects, project.compile_c("piece", piece)], "piece of a kernel's name: 1 kernel"),
        ([objects[0], lto_object, "-flto"], "with -flto"),
    ]:
        assert expected_reason in " ".join(run_explain(project, *args).split())


def test_audit_counts_kernels_whose_names_the_host_code_lacks(project):
    def list_savings(*args):
        project.link_with_stock(main, *args)
        savings = project.read_json_report("audit", "stock")["savings"]
        return [saving["size"] for saving in savings if saving["name"] == "dead kernels"]

    main = project.compile_caller("main", "use_A_kernel_that_has_a_name")
    named_kernel = project.compile_kernels("A_kernel_that_has_a_name")
    unnamed_kernel = project.compile_minimal_kernel(1000000)
    assert not list_savings(named_kernel)
    (size,) = list_savings(named_kernel, unnamed_kernel)
    project.link_lean(main, named_kernel, unnamed_kernel)
    changes = project.read_json_report("diff", "stock", "lean", status=1)["images"]
    assert [size] == [image["old_size"] for image in changes if image["change"] == "removed"]
    enumerating_object = project.compile_sycl_object("nameless", *SECTIONS)
    assert not list_savings(named_kernel, unnamed_kernel, enumerating_object, "-lOpenCL")


@pytest.mark.parametrize(
    ("is_lean", "has_dead_kernel"), [(False, False), (False, True), (True, True)]
)
def test_profile_recommends_lean_link_only_for_dead_kernels(project, is_lean, has_dead_kernel):
    units = [
        project.compile_caller("main", "use_A_kernel_that_has_a_name"),
        project.compile_kernels("A_kernel_that_has_a_name"),
        *[project.compile_minimal_kernel(1000000)] * has_dead_kernel,
    ]
    project.link_with_pruner(*units, env={"PRUNER_TRACE": "t", "PRUNER_LEAN": str(is_lean)})
    (path,) = (project / "t").iterdir()
    document = json.loads(path.read_text())
    # Make the images' compile time dominate, whatever the machine's load was.
    compiled = [event for event in document["traceEvents"] if event["cat"] == "compiled"]
    for event in compiled:
        event["args"]["seconds"] = 1000
    document["traceEvents"] += compiled  # as for a second device
    # Release 0.3.0 did not write this key.
    assert document["otherData"]["pruner"].pop("lean") == is_lean
    path.write_text(json.dumps(document))
    output = project.run_pruner("profile", "t").stdout
    assert ("PRUNER_LEAN" in output) == (has_dead_kernel and not is_lean)
    assert "(2 kernels)" not in output
