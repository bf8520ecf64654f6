"""Converts the device linker's command for one architecture into an action."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from pruner.cache.storage import Cache
from pruner.clang_offload.dry_run import find_architecture
from pruner.clang_offload.inputs import InputReader, find_library, find_script
from pruner.engine.graph.nodes import Action, InputArg, OutputArg
from pruner.engine.keys import KeyCalculator, get_command_template
from pruner.errors import UncacheableError
from pruner.invocation import response_files
from pruner.toolchain import linker_allowlist, tools
from pruner.util import log


class DeviceLink(NamedTuple):
    architecture: str
    action: Action
    output: str
    """The path at which the driver expects the image."""
    uncacheable_reason: str
    """Empty for a cacheable link. Otherwise, the action is the driver's unchanged command."""


def parse_device_link(
    linker: str, args: list[str], keys: KeyCalculator, cache: Cache
) -> DeviceLink:
    """Return the link of `linker` with `args`, which is cacheable if all are on the allowlist."""
    expanded_args = response_files.expand_response_files(args)
    architecture = find_architecture(expanded_args)
    try:
        if any(arg.endswith(("emit-llvm", "emit-asm")) for arg in expanded_args):
            raise UncacheableError("the output is bitcode or assembly, not an image")
        if "LLD_REPRODUCE" in os.environ:
            raise UncacheableError("LLD_REPRODUCE makes it write an archive of its inputs")
        arguments = list(linker_allowlist.classify_arguments(linker, expanded_args))
        outputs = [argument.value for argument in arguments if argument.kind == "output"]
        if len(outputs) != 1:
            raise UncacheableError(f"the command has {len(outputs)} output options, expected 1")
        action = Action(linker, tuple(_make_action_args(linker, arguments, cache)))
        reason = keys.find_uncacheable_reason(get_command_template(action))
    except UncacheableError as error:
        reason = f"{os.path.basename(linker)}: {error}"
    if reason:
        log.write_record("uncacheable", architecture, reason)
        return DeviceLink(architecture, Action(linker, tuple(args)), "", reason)
    return DeviceLink(architecture, action, outputs[0], "")


def _make_action_args(
    linker: str, arguments: list[linker_allowlist.Argument], cache: Cache
) -> Iterator[str | InputArg | OutputArg]:
    """Yield `arguments` with each file that they name as a node of the graph."""
    reader = InputReader(linker, cache)
    directories = [value for kind, _, value in arguments if kind == "search directory"]
    for kind, spelling, value in arguments:
        match kind:
            case "output":
                yield from ("-o", OutputArg("", ".img"))
            case "input":
                yield InputArg("", reader.read_input(value, "payload"))
            case "library":
                yield InputArg("", reader.read_input(find_library(value, directories), "library"))
            case "data file":
                yield InputArg(spelling[0], reader.read_data_file(value))
            case "version script":
                yield InputArg(spelling[0], reader.read_data_file(find_script(value, directories)))
            case "linker script":
                script = reader.read_linker_script(find_script(value, directories))
                yield InputArg("--script=", script)
            case "search directory":
                # nvlink writes these into images for newer GPUs. lld has nothing left to search.
                if os.path.basename(linker) == tools.NVLINK_WRAPPER:
                    yield f"-L{value}"
            case "verbatim":
                yield from spelling
