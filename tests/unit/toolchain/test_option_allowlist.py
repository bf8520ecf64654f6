"""Which options of the SYCL back ends keep an action cacheable."""

import shlex
from pathlib import Path

import pytest

from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action
from pruner.engine.keys import get_command_template
from pruner.errors import UncacheableError
from pruner.sycl.drivers import driver_query, legacy_driver
from pruner.toolchain.option_allowlist import list_input_files
from tests.support.planning import RECORDED


def list_command_inputs(command):
    tool, *args = shlex.split(command)
    return list_input_files(tool, args)


@pytest.mark.parametrize(
    "command",
    [
        "ocloc -device pvc,xe-lpg -options '-cl-poison-unsupported-fp64-kernels"
        " -cl-intel-enable-auto-large-GRF-mode -cl-fp32-correctly-rounded-divide-sqrt'",
        "ocloc -internal_options -ze-intel-greater-than-4GB-buffer-required -revision_id 3",
        "ocloc -device_options pvc -ze-opt-large-register-file --format zebin -q",
        "ocloc -options \"-igc_opts 'VISAOptions=-perfmodel,VectorAliasBBThreshold=1500'\"",
        "ocloc -options \"-vc-codegen -doubleGRF -Xfinalizer '-printregusage -enableBCR'\"",
        "ocloc ids bmg",
        "opencl-aot --device=cpu -march=avx2 '--bo=-g -cl-fast-relaxed-math -DFILE=1'",
        "llvm-spirv -spirv-ext=+SPV_INTEL_split_barrier",
        "ptxas -m64 -O3 --maxrregcount 64 -v -lineinfo",
        "clang-21 -cc1 -ffast-math -target-feature -avx512f -mllvm -amdgpu-early-inline-all=true",
        "lld -flavor gnu -plugin-opt=mcpu=gfx90a -plugin-opt=-inline-threshold=5 --lto-CGO3",
        "lld -plugin-opt=-function-sections=1 -plugin-opt=-data-sections=1",
    ],
)
def test_common_options_are_allowed(command):
    assert list_command_inputs(command) == []


@pytest.mark.parametrize(
    "command",
    [
        "ocloc -unknown",
        "ocloc -o copy",
        "ocloc -output copy",
        "ocloc -options '-cl-opt-disable -s source'",
        "ocloc -options \"-igc_opts 'VISAOptions=-asmToConsole -output'\"",
        "opencl-aot --bo=-dump-opt-llvm=ir",
        "llvm-spirv --summary-file=data",
        "sycl-post-link --info-output-file=times",
        "sycl-post-link @data",
        "sycl-post-link @recursive",
        "ptxas --options-file data",
        "clang -cc1 -fpass-plugin=libpass.so",
        "clang -cc1 -mllvm -load=libpass.so",
        "clang -Wl,-Map=map",
        "lld --script=data",
        "lld data",
        "lld -lm",
    ],
)
def test_other_options_are_uncacheable(command):
    Path("data").write_text("INPUT(hidden.o)")
    Path("recursive").write_text("@recursive")
    with pytest.raises(UncacheableError):
        list_command_inputs(command)


def test_input_file_names_are_not_split():
    Path("a:b").write_text("-O2")
    assert (
        list_command_inputs("sycl-post-link @a:b")
        == list_command_inputs("ocloc -spec_const a:b")
        == ["a:b"]
    )


@pytest.mark.parametrize("release", RECORDED)
def test_recorded_driver_options_are_allowed(release):
    action_count = 0
    for record in RECORDED[release].values():
        if "dry_run" not in record:
            driver_graph = legacy_driver.build_driver_graph(
                driver_query.parse_job_list("\n".join(record["printed"]) + "\n", [])
            )
            for action in walk.find_nodes(Action, *driver_graph.files.values()):
                tool, *args = get_command_template(action)
                # The recorded toolchain's device libraries do not exist here.
                list_input_files(
                    tool, [arg for arg in args if not arg.endswith(".bc") or "\1" in arg]
                )
                action_count += 1
    assert action_count
