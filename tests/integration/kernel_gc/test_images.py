"""How a lean link changes the images of each target. Nothing here runs on a GPU."""

import pytest

from pruner.formats.device import zebin
from pruner.formats.host import elf
from pruner.formats.region import Region
from tests.support.build_directory import (
    GPU_AOT,
    NO_RDC,
    PER_KERNEL,
    consume_traced_jobs,
    parametrize_by_compiler,
    read_images,
)
from tests.support.lean_project import EACH_TARGET, PVC, get_target_flags


def make_link_variants(rdc_targets, no_rdc_targets):
    """Return pairs of a target and its RDC flags, by test id."""
    return {f"{target}-rdc": (target, []) for target in rdc_targets} | {
        f"{target}-no-rdc": (target, [NO_RDC]) for target in no_rdc_targets
    }


@parametrize_by_compiler(
    "variant",
    current=make_link_variants(["intel", "nvidia"], ["spir64", "cpu", "amd"]),
    older=make_link_variants(["spir64", "cpu", "amd"], ["intel", "nvidia"]),
    fixture="each_project",
)
def test_images_equal_those_of_sources_without_the_dead_kernels(each_project, variant):
    target, mode = variant
    project, (flags, link_flags) = each_project, get_target_flags(target)
    args = [project.compile_caller("main", "use_Live"), *mode, *link_flags]
    project.link_lean(*args, project.compile_kernels("Live", flags=flags), out="expected")
    args.append(project.compile_kernels("Live", "Dead", flags=flags))
    args.append(project.compile_kernels("Idle", stem="idle", flags=flags))
    assert project.link_lean(*args)["kernels_dropped"] == 2
    assert project.read_kernels() == {"Live"}
    assert read_images(project / "lean") == read_images(project / "expected")


@EACH_TARGET
def test_image_does_not_depend_on_other_objects(project, target):
    flags, link_flags = get_target_flags(target)
    old, new = (project.compile_kernel_with_local_names(name, flags) for name in ("Old", "Added"))
    args = ["-shared", *link_flags, project.compile_kernels("First", flags=flags)]
    project.link_with_pruner(*args, old, out="before")
    project.link_with_pruner(*args, new, old, out="after")
    assert not set(read_images(project / "before")) <= set(read_images(project / "after"))

    project.link_lean(*args, old, out="before")
    stats = project.link_lean(*args, new, old, out="after", env={"PRUNER_TRACE": "traces"})
    assert set(read_images(project / "before")) < set(read_images(project / "after"))
    if target != "spir64":
        jobs = [
            job for job in consume_traced_jobs(project / "traces") if job["name"] != "llvm-spirv"
        ]
        assert {name for job in jobs for name in job["args"].get("kernels", ())} == {"_ZTS5Added"}
    if target in ("cpu", "intel"):
        assert stats["back_end_jobs"] == 1
    assert project.link_lean(*args, new, old)["jobs"] == 0
    assert (project / "lean").read_bytes() == (project / "after").read_bytes()


@pytest.mark.parametrize("target", ["nvidia", "amd"])
def test_changed_type_layout_misses_the_cache(project, target):
    flags, link_flags = get_target_flags(target)
    args = ["-shared", *link_flags, "k.o"]
    for size in (3, 4):
        prelude = f"struct Pair {{ int first[{size}], second; }};"
        body = "Pair *pairs = (Pair *)p; pairs[*p].second = 1"
        project.compile_kernels("Live", flags=flags, prelude=prelude, body=body)
        assert project.link_lean(*args)["back_end_jobs"] == 1
    project.link_lean(*args, out="uncached", env={"PRUNER_CACHE": "0"})
    assert read_images(project / "lean") == read_images(project / "uncached")


def test_machine_code_and_argument_masks_equal_stock(project):
    def read_code_and_properties(path):
        (image,) = (image for image in read_images(project / path) if "_ZTS4Live" in image[1])
        return zebin.read_kernel_code(elf.ElfFile(Region(image[2])))["_ZTS4Live"], image[3]

    body = "int unused = {number}; auto copy = [=] {{ return unused; }}; *p = 3"
    kernels = project.compile_kernels("Dead", "Live", flags=[GPU_AOT], body=body)
    args = [project.compile_caller("main", "use_Live"), kernels, GPU_AOT, *PVC, PER_KERNEL]
    project.link_with_stock(*args)
    project.link_lean(*args)
    assert read_code_and_properties("lean") == read_code_and_properties("stock")


@pytest.mark.parametrize(("sample", "flags"), [("esimd", []), ("table", ["-g"])])
def test_type_names_are_kept_for_esimd_and_debuggers(project, sample, flags):
    holder = project.compile_c("name", 'const char *get() { return "_ZTSZ7look_upPlE5Table"; }')
    args = ["-shared", *flags, project.compile_sycl_object(sample, *flags), holder]
    project.link_with_stock(*args)
    assert project.link_lean(*args)["kernels_dropped"] == 0
    expected_images = [image for image in read_images(project / "stock") if image[1]]
    assert read_images(project / "lean") == expected_images


def test_dead_esimd_kernel_is_dropped(project):
    args = [project.compile_caller("main", "use_Live"), GPU_AOT, *PVC]
    args.append(project.compile_kernels("Live", flags=[GPU_AOT]))
    args.append(project.compile_sycl_object("esimd", GPU_AOT))
    assert project.link_lean(*args)["kernels_dropped"] == 1
    assert len(read_images(project / "lean")) == 1
