"""An action is keyed by the bytes that it reads, so no image is compiled twice."""

import shutil

import pytest

from fixtures.toolchains import get_amd_flags, get_nvidia_flags
from tests.support.build_directory import (
    CPU_AOT,
    GPU_AOT,
    PER_KERNEL,
    assert_same_images,
    consume_traced_jobs,
)
from tests.support.kernels import compile_kernel

TRACE_ENV = {"PRUNER_TRACE": "traces"}
NEW_DRIVER = "--offload-new-driver"
GENERATORS = {"ocloc", "opencl-aot", "ptxas", "lld"}
TARGETS = {
    "one gpu": (lambda: [GPU_AOT], ["-Xs", "-device pvc"], 1),
    "two gpus": (lambda: [GPU_AOT], ["-Xs", "-device pvc,bmg-g21"], 2),
    "new driver": (lambda: [NEW_DRIVER, GPU_AOT], ["-Xs", "-device pvc"], 1),
    "cpu": (lambda: [CPU_AOT], [], 1),
    "nvidia": (get_nvidia_flags, [], 1),
}


def consume_compiled_images(build_directory):
    """Return the distinct images that a code generator compiled; an image may run twice."""
    jobs = [
        job for job in consume_traced_jobs(build_directory / "traces") if job["name"] in GENERATORS
    ]
    job_args = (job["args"] for job in jobs if "kernels" in job["args"])
    return sorted({(*job["kernels"], job["device"]) for job in job_args})


@pytest.mark.parametrize("target", TARGETS)
def test_adding_or_removing_object_recompiles_no_other_image(build_directory, target):
    flags, options, device_count = TARGETS[target]
    first, second, third = (
        build_directory.compile_minimal_kernel(number, *flags()) for number in (1, 2, 3)
    )
    counts = []
    for units in ([first, second], [second], [second, third, first]):
        args = [*flags(), *options, PER_KERNEL, "-shared", *units]
        build_directory.link_with_pruner(*args, env=TRACE_ENV)
        counts.append(len(consume_compiled_images(build_directory)))
    assert counts == [2 * device_count, 0, device_count]
    build_directory.link_with_stock(*args)
    assert_same_images(build_directory / "stock", build_directory / "pruned")


def test_amd_linker_is_skipped_when_its_input_is_unchanged(build_directory):
    # lld's input lists every device input of the link, so only flags and host objects change.
    args = [
        *get_amd_flags(),
        "-shared",
        build_directory.compile_minimal_kernel(1, *get_amd_flags()),
    ]
    build_directory.link_with_pruner(*args)
    build_directory.assert_same_as_stock(
        *args,
        "-Wno-unused",
        "-O2",
        build_directory.compile_host_object("plain"),
        run=False,
        env=TRACE_ENV,
    )
    jobs = [
        job["name"]
        for job in consume_traced_jobs(build_directory / "traces")
        if "kernels" in job["args"]
    ]
    assert jobs == ["clang"]


def test_identical_image_is_found_in_remote_cache(build_directory):
    args = [
        GPU_AOT,
        "-Xs",
        "-device pvc",
        PER_KERNEL,
        "-shared",
        build_directory.compile_minimal_kernel(1, GPU_AOT),
    ]
    build_directory.env["PRUNER_SHARED"] = str(build_directory.root / "store")
    build_directory.link_with_pruner(*args, build_directory.compile_minimal_kernel(2, GPU_AOT))
    shutil.rmtree(build_directory.cache_directory)
    build_directory.link_with_pruner(*args, env=TRACE_ENV)
    assert (
        not consume_compiled_images(build_directory)
        and build_directory.consume_stats()["images_reused"] == 1
    )


def compile_with_local_type(build_directory, stem, size, change=0):
    """Compile a kernel with a type `Cell`, which llvm-link renumbers in input order."""
    body = f"for (int i = 0; i < p[1]; ++i) ((Cell *)p)[p[i]].a[p[2]] += {size + change}"
    types = f"namespace {{ struct Cell {{ int a[{size}]; }}; }}"
    return compile_kernel(
        build_directory, stem, GPU_AOT, "-O0", name=f"K{stem}", body=body, before=types
    )


def link_and_get_miss_causes(build_directory, *args, **options):
    build_directory.link_with_pruner(GPU_AOT, "-shared", *args, env=TRACE_ENV | options)
    report = build_directory.read_json_report("profile", "traces")
    shutil.rmtree(build_directory / "traces")
    return report["images_reused"], {
        miss["kernel"][5:]: miss["cause"] for miss in report["images_compiled"]
    }


def test_each_miss_reports_its_cause(build_directory):
    pvc = ["-Xs", "-device pvc"]
    a, b = (
        compile_with_local_type(build_directory, "a", 3),
        compile_with_local_type(build_directory, "b", 5),
    )
    assert link_and_get_miss_causes(build_directory, *pvc, b) == (0, {"Kb": "the image is new"})
    assert link_and_get_miss_causes(build_directory, *pvc, b) == (1, {})
    assert link_and_get_miss_causes(build_directory, *pvc, a, b) == (
        0,
        {"Ka": "the image is new", "Kb": "only its type names changed"},
    )
    compile_with_local_type(build_directory, "a", 3, change=1)
    assert link_and_get_miss_causes(build_directory, *pvc, a, b) == (1, {"Ka": "its code changed"})
    assert link_and_get_miss_causes(
        build_directory, "-Xs", "-device pvc -options -cl-opt-disable", a
    ) == (
        0,
        {"Ka": "flags changed"},
    )
    assert (
        "cache is off"
        in link_and_get_miss_causes(build_directory, *pvc, a, PRUNER_CACHE="0")[1]["Ka"]
    )


def test_profile_lists_images_compiled_by_several_links(build_directory):
    args = [
        GPU_AOT,
        "-Xs",
        "-device pvc",
        "-shared",
        build_directory.compile_minimal_kernel(1, GPU_AOT),
    ]
    for name in ("one", "two"):
        build_directory.link_with_pruner(
            *args, out=name, env=TRACE_ENV | {"PRUNER_CACHE_DIR": f"cache-{name}"}
        )
    (repeat,) = build_directory.read_json_report("profile", "traces")["compiled_in_several_links"]
    assert (
        repeat["links"] == [str(build_directory / "one"), str(build_directory / "two")]
        and repeat["same_bytes"]
    )
    profile_text = build_directory.run_pruner("profile", "traces").stdout
    assert (
        "0 images reused, 2 compiled" in profile_text
        and "1 image compiled in more than one" in profile_text
    )
    assert "slot 1 " in profile_text and "generate code" in profile_text


def test_explain_runs_the_trial_link_and_writes_nothing(build_directory):
    library = build_directory.create_archive(
        "libk.a",
        build_directory.compile_minimal_kernel(2),
        build_directory.compile_minimal_kernel(3),
    )
    args = ["-shared", "-Wl,-u,_Z10submit_allILi2EEvPl,-Map,map,--dependency-file=deps", library]

    def explain_link():
        report = build_directory.read_json_report(
            "explain", "icpx", "-fsycl", *args, "-o", "pruned"
        )
        return [unit["verdict"] for unit in report["units"]], report["batches"][0]["cache"]

    before = set(build_directory.path.iterdir())
    assert explain_link() == (["needed", "untaken"], "miss: not built for this output before")
    assert set(build_directory.path.iterdir()) == before
    build_directory.link_with_pruner(*args)
    assert explain_link()[1] == "hit"
