"""Inspects and rebuilds ocloc command lines."""

import re
from array import array
from functools import cache
from itertools import pairwise, takewhile

from pruner.engine.graph.nodes import Action, Artifact, make_artifact
from pruner.engine.keys import KeyCalculator, get_command_template
from pruner.engine.task import Task
from pruner.errors import FallbackError
from pruner.toolchain import tools
from pruner.util.files import read_file

# A longer task gains almost nothing from a persistent worker, and should start first.
_MAX_WORKER_TASK_SECONDS = 1.0
# The offset from each of these options to its build options argument.
_BUILD_OPTIONS_OFFSETS = {"-options": 1, "-internal_options": 1, "-device_options": 2}
# ocloc's options, except `-g`, which is also a build option.
_OCLOC_OPTION_PATTERN = (
    r"-(file|o|output|output_no_suffix|out_dir|device|device_options|revision_id|options_name|qq?|v"
    r"|(internal_)?options|exclude_ir|(spirv|llvm)_input|llvm_(text|bc)|(cpp|gen)_file|spv_only"
    r"|config|force_stos_opt|stateful_address_mode|heapless_mode|spec_const|allow_caching|cache_dir"
    r"|-format|32|64)"
)
# kernel void probe(global uint *p) { *p += *p; }, with an odd word count to expose padding.
_TINY_KERNEL = (
    *((17, 4), (17, 6), (14, 2, 2), (15, 6, 1, *array("I", b"probe\0\0\0"))),
    *((19, 2), (21, 3, 32, 0), (32, 4, 5, 3), (33, 5, 2, 4)),
    *((54, 2, 1, 0, 5), (55, 4, 6), (248, 7)),
    *((61, 3, 8, 6), (128, 3, 9, 8, 8), (62, 6, 9), (253,), (56,)),
)


def read_devices(action: Action) -> str:
    """Return the `-device` value of `action`, or an empty string if it is not an ocloc compile."""
    if action.name != tools.OCLOC or action.args[:-1].count("-device") != 1:
        return ""
    return str(action.args[action.args.index("-device") + 1])


def assign_worker(task: Task, action: Action, keys: KeyCalculator) -> None:
    """Let `task` run in a persistent worker if `action` is a short, cacheable run of ocloc."""
    if action.name != tools.OCLOC or task.estimated_seconds >= _MAX_WORKER_TASK_SECONDS:
        return
    template = get_command_template(action)
    # The vector compiler is a second back end, which the self-test may not have exercised.
    uses_vector_compiler = b"SPV_INTEL_vector_compute" in read_file(task.inputs[0])
    if not uses_vector_compiler and not keys.find_uncacheable_reason(template):
        task.worker_key = template
        task.worker_pool = "pruner.sycl.ocloc.worker_pool:OclocWorkerPool"


@cache
def make_tiny_kernel() -> Artifact:
    """Return the minimal SPIR-V module that the self-tests compile."""
    spirv_words = [0x07230203, 0x10000, 0, 10, 0]
    for opcode, *operands in _TINY_KERNEL:
        spirv_words += [(len(operands) + 1) << 16 | opcode, *operands]
    return make_artifact(array("I", spirv_words).tobytes(), ".spv", "library")


def join_build_options(args: list[str], wrapper_command: list[str]) -> list[str]:
    """Rejoin the build option values in `args`, which clang-linker-wrapper prints unquoted.

    `wrapper_command` supplies the original values. Raise FallbackError if one is ambiguous.
    """
    # A newer driver passes each ocloc argument separately to clang-linker-wrapper.
    wrapper_args = [
        re.sub(r"^--?device-(compiler|linker)=[^= ]*=", "", arg) for arg in wrapper_command
    ]
    original_values = [
        value for name, value in pairwise(wrapper_args) if name in _BUILD_OPTIONS_OFFSETS
    ]
    joined: list[str] = []
    while args:
        value_offset = _BUILD_OPTIONS_OFFSETS.get(args[0], 0)
        joined += args[: max(value_offset, 1)]
        args = args[max(value_offset, 1) :]
        if value_offset and args:
            tokens = [
                args[0],
                *takewhile(lambda arg: not re.fullmatch(_OCLOC_OPTION_PATTERN, arg), args[1:]),
            ]
            matches = [
                value for value in original_values if value.split() == tokens[: len(value.split())]
            ]
            if not matches and len(tokens) > 1 and tokens[-1] == "-g":
                raise FallbackError(
                    "unknown-job", f"ocloc {joined[-1]} {' '.join(tokens)} is ambiguous"
                )
            joined.append(max(matches, key=len, default=" ".join(tokens)))
            args = args[len(joined[-1].split()) :]
    return joined
