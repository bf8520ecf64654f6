"""Plans dry runs in the format of upstream's newer linker wrapper, modeled on its driver tests."""

import json

import pytest

from fixtures.recordings import get_case_arguments
from pruner.engine.graph import nodes, walk
from pruner.errors import FallbackError
from pruner.sycl.drivers import linker_wrapper_output
from pruner.sycl.link.missing_kernels.planned import find_missing_kernels
from pruner.sycl.nodes import find_pipelines
from tests.support.planning import (
    RECORDED,
    make_input_file,
    plan_recorded_link,
    summarize_pipelines,
)

UNIT_COMMANDS = """\
 "/t/spirv-to-ir-wrapper" /W/u{n}-spir64-unknown-unknown--00000{n}.bc -o /W/a{n}.bc
 "/t/sycl-post-link" -properties -o /W/d{n}.table /W/a{n}.bc
"""
BACK_END_COMMANDS = """\
 "/t/llvm-spirv" -o /W/e{n}.spv /W/output.sycl.split.image-00000{n}.bc
 "/t/ocloc" -output_no_suffix -spirv_input -device pvc {options} -output /W/e{n}.out -file /W/e{n}.spv
"""  # noqa: E501
FINAL_COMMANDS = """\
 offload-wrapper: output: /W/f.bc, {inputs}
 "/t/clang" --target=x86_64-linux -c -o /W/g.o /W/f.bc
 "/usr/bin/ld" -o app /W/g.o --pruner-mask-0 /W/twin.o
"""
BOTH_INPUTS = (
    "input: /W/e0.out, compile-opts: , link-opts: , input: /W/e1.out, compile-opts: , link-opts: "
)


def plan_dry_run(
    inputs=BOTH_INPUTS, options="", line=(), order=(UNIT_COMMANDS + BACK_END_COMMANDS,)
):
    commands = [template.format(n=n, options=options) for template in order for n in (0, 1)]
    printed = "".join([*commands, FINAL_COMMANDS.format(inputs=inputs)]).replace(
        "/W/", "/pruner-workspace/"
    )
    parsed, _ = linker_wrapper_output.parse_commands(printed, list(line))
    record = RECORDED["icpx-2025"]["new driver"] | {"dry_run": list(map(json.dumps, parsed))}
    files = [
        make_input_file(f"{name}.o", record["ids"], (f"_ZTS1{name}",), "offload binary")
        for name in "ab"
    ]
    return plan_recorded_link(record, get_case_arguments("new driver"), files=files)


@pytest.mark.parametrize(
    "order",
    [(UNIT_COMMANDS + BACK_END_COMMANDS,), (UNIT_COMMANDS, BACK_END_COMMANDS)],
    ids=["by unit", "by tool"],
)
@pytest.mark.parametrize(
    "inputs", [BOTH_INPUTS, "input: /W/e0.out,input: /W/e1.out", "input: /W/e0.out,/W/e1.out"]
)
def test_every_unit_has_pipeline_without_rdc(inputs, order):
    plan = plan_dry_run(inputs, order=order)
    tools = ["llvm-spirv", "ocloc"]
    assert summarize_pipelines(plan) == [(unit, "spir64", [unit], tools) for unit in ("a.o", "b.o")]
    assert not list(find_missing_kernels(plan))


@pytest.mark.parametrize(
    "inputs",
    ["input: /W/e1.out", "input: /W/e0.out, target: x, input: /W/e1.out", "new input: /W/e0.out"],
)
def test_unread_output_or_unknown_field_falls_back(inputs):
    with pytest.raises(FallbackError, match="unknown-job"):
        plan_dry_run(inputs)


def make_device_compiler_args(*arguments):
    return [f"--device-compiler=spir64_gen-unknown-unknown={arg}" for arg in arguments]


@pytest.mark.parametrize(
    ("printed", "line", "expected"),
    [
        ("-options -g -cl-opt-disable -q", [], ["-options", "-g -cl-opt-disable", "-q"]),
        ("-options -a -g", make_device_compiler_args("-options", "-a  -g"), ["-options", "-a  -g"]),
        (
            "-options -a -g",
            make_device_compiler_args("-options", "-a", "-g"),
            ["-options", "-a", "-g"],
        ),
        ("-device_options pvc -a -b", [], ["-device_options", "pvc", "-a -b"]),
    ],
)
def test_ocloc_options_keep_spaces(printed, line, expected):
    pipeline, _ = find_pipelines(*plan_dry_run(options=printed, line=line).wrapper_objects)
    ocloc = walk.find_nodes(nodes.Action, pipeline.back_end)[-1]
    assert list(ocloc.args[4:-4]) == expected


def test_ambiguous_ocloc_options_fall_back():
    with pytest.raises(FallbackError, match="ocloc -options -a -g is ambiguous"):
        plan_dry_run(options="-options -a -g")


def test_image_options_must_agree_within_target():
    line = "/W/u0-spir64-unknown-unknown--000000.bc\n offload-wrapper: output: /W/f.bc, "
    image_fields = "input: /W/e.spv, compile-opts: -a -b, link-opts: "
    expected = {"spir64-unknown-unknown": ["-a -b", ""]}
    assert (
        linker_wrapper_output.parse_image_options(f"{line}{image_fields}, {image_fields}")
        == expected
    )
    with pytest.raises(FallbackError, match="differ in their options"):
        linker_wrapper_output.parse_image_options(f"{line}{image_fields}, {image_fields}-c")
