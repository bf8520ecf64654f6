"""The recorded job lists of each compiler give the expected plans."""

import json

import pytest

from fixtures.recordings import get_case_arguments
from pruner.engine.graph import nodes, walk
from pruner.engine.graph.nodes import InputArg
from pruner.errors import FallbackError
from pruner.sycl.drivers import linker_wrapper_output
from pruner.sycl.link import explain, offload_wrapper
from pruner.sycl.link.device_libraries import DeviceLibraryLink
from pruner.sycl.link.missing_kernels.planned import find_missing_kernels
from pruner.sycl.nodes import (
    CompiledPayload,
    GeneratedFile,
    IfMemberExtracted,
    SplitImage,
    find_pipelines,
)
from tests.support.planning import (
    RECORDED,
    make_input_file,
    plan_recorded_link,
    summarize_pipelines,
)

JIT, CPU, GPU = ["llvm-spirv"], ["llvm-spirv", "opencl-aot"], ["llvm-spirv", "ocloc"]
MERGED_UNITS, MEMBER = ["empty.o", "k.o"], "libk.a(member.o)"
# The pipelines, and the kind of each host command.
EXPECTED = {
    "no-rdc": ([("k.o", "spir64", ["k.o"], JIT)], ["link"]),
    "rdc": ([("all units", "spir64", MERGED_UNITS, JIT)], ["link"]),
    "no-rdc archive": (
        [("k.o", "spir64", ["k.o"], JIT), (MEMBER, "spir64", [MEMBER], JIT)],
        ["link"],
    ),
    "two targets and an archive": (
        [
            ("all units", "spir64_x86_64", [*MERGED_UNITS, MEMBER], CPU),
            ("all units", "spir64", [*MERGED_UNITS, MEMBER], JIT),
        ],
        ["trial link", "other", "link"],
    ),
    "intel gpu": ([("all units", "spir64_gen-acm_g10", MERGED_UNITS, GPU)], ["link"]),
    "device link alone": ([("all units", "spir64", MERGED_UNITS, JIT)], ["other"]),
    "a source": ([("all units", "spir64", MERGED_UNITS, JIT)], ["compile", "compile", "link"]),
    "aot compile": ([("a.cpp", "spir64_x86_64", [], CPU)], ["compile", "compile", "other"]),
    "new driver": ([("all units", "spir64", [*MERGED_UNITS, MEMBER], JIT)], ["link"]),
}
EACH_COMPILER = pytest.mark.parametrize("compiler", RECORDED)


def plan_case(compiler, case, **options):
    return plan_recorded_link(RECORDED[compiler][case], get_case_arguments(case), **options)


def get_host_link_args(plan):
    return [
        arg if isinstance(arg, str) else type(arg.node).__name__
        for arg in plan.host_commands[-1].args
    ]


@pytest.mark.parametrize(
    ("compiler", "case"), [(compiler, case) for compiler in RECORDED for case in RECORDED[compiler]]
)
def test_recorded_job_list_gives_expected_plan(compiler, case):
    plan = plan_case(compiler, case)
    kinds = [
        host_command.kind
        for host_command in plan.host_commands
        if host_command.name != "append-file"
    ]
    assert (summarize_pipelines(plan), kinds) == EXPECTED[case]
    assert (
        plan.output == "app"
        and not list(find_missing_kernels(plan))
        and plan == plan_case(compiler, case)
    )
    assert plan.driver_graph.job_limit == 3 * (case == "intel gpu")
    pipelines = find_pipelines(*plan.wrapper_objects)
    assert "pruner-" not in json.dumps(
        explain.describe_plan(plan, pipelines, [""] * len(pipelines))
    )


@EACH_COMPILER
def test_host_link_has_user_inputs_in_order_then_wrapper_object(compiler):
    args = get_host_link_args(plan_case(compiler, "rdc"))
    assert args[args.index("host.o") :][:4] == ["host.o", "empty.o", "k.o", "WrapperObject"]


@EACH_COMPILER
def test_link_without_device_code_has_only_host_commands(compiler):
    ids = RECORDED[compiler]["two targets and an archive"]["ids"]
    plan = plan_case(
        compiler,
        "two targets and an archive",
        files=[make_input_file("empty.o", ids), make_input_file("libk.a", ids)],
    )
    # Before 2025.3, an old output survives if the trial link fails.
    capabilities = plan.driver_graph.job_list.toolchain.capabilities
    kinds = ["link"] if capabilities.removes_output_on_any_failure else ["trial link", "link"]
    assert (
        [host_command.kind for host_command in plan.host_commands] == kinds
        and not plan.wrapper_objects
        and plan.pruned_count == 4
    )


@EACH_COMPILER
def test_deferred_decisions_are_graph_nodes(compiler):
    assert walk.find_nodes(DeviceLibraryLink, plan_case(compiler, "no-rdc").host_commands[-1])
    (source,) = walk.find_nodes(GeneratedFile, plan_case(compiler, "a source").host_commands[-1])
    assert source.unit == "a.cpp" and isinstance(source, CompiledPayload)

    case = "two targets and an archive"
    archive = make_input_file("libk.a", RECORDED[compiler][case]["ids"], ("_ZTS1M",))
    unindexed = archive._replace(
        device_inputs=(tuple(entry._replace(is_indexed=False) for entry in archive.device_inputs))
    )
    plan = plan_case(compiler, case, files=[unindexed])
    assert [
        node.members for node in walk.find_nodes(IfMemberExtracted, plan.host_commands[-1])
    ] == [(("libk.a", 0),)] * 2
    assert plan.host_commands[0].kind == "trial link"


@EACH_COMPILER
def test_source_is_merged_in_command_line_order(compiler):
    (pipeline,) = find_pipelines(*plan_case(compiler, "a source").wrapper_objects)
    merge = next(
        action for action in walk.find_nodes(nodes.Action, pipeline) if action.name == "llvm-link"
    )
    assert [payload.unit for payload in merge.inputs] == ["empty.o", "a.cpp", "k.o"]


@EACH_COMPILER
def test_kernel_for_another_target_is_reported_missing(compiler):
    files = [make_input_file("k.o", RECORDED[compiler]["rdc"]["ids"], ("_ZTS1K",))]
    files.append(make_input_file("libk.a", ["sycl-nvptx64-nvidia-cuda-sm_80"], ("_ZTS1M",)))
    (missing,) = find_missing_kernels(plan_case(compiler, "rdc", files=files))
    assert missing == (MEMBER, ("_ZTS1M",), "spir64", "was compiled for nvptx64-sm_80 only", True)


def edit_record(case, old, new):
    record = RECORDED["icpx-2025"][case]
    lines = [line.replace(old, new) for line in record["printed"]]
    assert lines != record["printed"]
    return record | {"printed": lines}


def make_upstream_record(case):
    """Append the host inputs to the offload wrapper's command, as upstream's legacy driver does."""
    record = RECORDED["icpx-2025"][case]
    host_args = (
        ' "-kind=host" "/pruner-workspace/objects0.o" "-kind=host" "/pruner-workspace/twin.o"'
    )
    lines = [line + host_args * ("clang-offload-wrapper" in line) for line in record["printed"]]
    return record | {"printed": lines}


@pytest.mark.parametrize(
    ("case", "record", "object_count"),
    [
        ("rdc", make_upstream_record("rdc"), 2),
        ("device link alone", make_upstream_record("device link alone"), 1),
        ("new driver", RECORDED["icpx-2025"]["new driver"], 2),
    ],
)
def test_only_last_wrapper_object_receives_upstream_host_files(case, record, object_count):
    host_file = nodes.make_artifact(b"k.o", ".o", "payload")
    plan = plan_recorded_link(record, get_case_arguments(case), host_files=(host_file,))
    artifacts = [nodes.make_artifact(b"", "", "image")] * 3
    compiled_images = {
        pipeline: [SplitImage(*artifacts)] for pipeline in find_pipelines(*plan.wrapper_objects)
    }
    (wrapper_actions,) = offload_wrapper.plan_wrapper_actions(plan.wrapper_objects, compiled_images)
    wrap_actions = [
        action
        for action in walk.find_nodes(nodes.Action, *wrapper_actions)
        if action.name == "clang-offload-wrapper"
    ]
    assert [
        action.args[-2:] == ("-kind=host", InputArg("", host_file)) for action in wrap_actions
    ] == [
        *[False] * (object_count - 1),
        True,
    ]


def test_upstream_dry_run_with_output_first_and_library_paths_is_parsed():
    dry_run_output = """\
 "/t/spirv-to-ir-wrapper" /W/u1-spir64-unknown-unknown--000001.bc -o /W/a.bc --llvm-spirv-opts --x --y
 "/t/llvm-link" --suppress-warnings /W/a.bc -o /W/b.bc
 "/t/llvm-link" -only-needed --suppress-warnings /W/b.bc /t/libsycl-crt.bc -o /W/c.bc
 "/t/sycl-post-link" -properties -o /W/d.table /W/c.bc
 "/t/llvm-spirv" -o /W/e.spv /W/output.sycl.split.image-000002.bc
 offload-wrapper: output: /W/f.bc, input: /W/e.spv
 "/t/clang" --target=x86_64-linux -c -o /W/g.o /W/f.bc
 "/usr/bin/ld" -o app /W/g.o --pruner-mask-0 /W/twin.o
""".replace("/W/", "/pruner-workspace/")  # noqa: E501
    commands, _ = linker_wrapper_output.parse_commands(dry_run_output, [])
    assert commands[0][-1] == "--x --y"
    record = RECORDED["icpx-2025"]["new driver"] | {"dry_run": list(map(json.dumps, commands))}
    plan = plan_recorded_link(record, get_case_arguments("new driver"))
    assert summarize_pipelines(plan) == [("all units", "spir64", ["k.o"], JIT)]
    assert get_host_link_args(plan)[3:] == ["WrapperObject", "host.o", "empty.o", "k.o"]
    assert [missing.unit for missing in find_missing_kernels(plan)] == [MEMBER]
    with pytest.raises(
        FallbackError, match="unknown-job: the linker wrapper's command sycl-module-split"
    ):
        linker_wrapper_output.parse_commands("sycl-module-split: input: a.bc, output: b.bc\n", [])


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"-extract=Code"', '"-extract=Other"', "unknown-job: file-table-tform -extract=Other"),
        ("gnu,sycl-spir64", "gnu,openmp-spir64", "unknown-job: the driver unbundles openmp-spir64"),
        ('"-unbundle"', '"-unbundle" "-new"', "unknown-job: clang-offload-bundler -new"),
        ('"--out-ext=spv"', '"--out-ext=spv" "--new=1"', "unknown-job: llvm-foreach --new=1"),
        ('"-drop_titles"', '"-drop_titles" "more"', "unknown-job: file-table-tform more"),
        ('"--pruner-mask-0"', '"--x=--pruner-mask-0"', "unknown-job: the driver rewrote an input"),
        (
            "sycl-spir64-unknown-unknown",
            "sycl-spir64",
            "target-spelling: empty.o has bundle id sycl-spir64-",
        ),
    ],
)
def test_unrecognized_job_list_falls_back(old, new, reason):
    with pytest.raises(FallbackError, match=reason):
        plan_recorded_link(edit_record("rdc", old, new), get_case_arguments("rdc"))
