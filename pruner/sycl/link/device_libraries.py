"""Skips the full device library link for a SPIR unit that references no library symbol.

Loading the merged libraries is most of a small unit's `llvm-link`, and merging them is the longest
job of a small link. Unreferenced libraries still affect a unit's images through their metadata,
their appending variables, and the order of the built-in variables that both declare. The unit is
therefore linked with an outline that preserves these: the few small libraries that declare built-in
variables, plus the metadata of the others.
"""

import os
import re
from functools import cache, lru_cache

from pruner.engine.action_runner import ActionRunner, CustomNode, MaterializedFile
from pruner.engine.failures import TaskFailedError
from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action, Artifact, InputArg, OutputArg, make_artifact
from pruner.engine.task import TaskLabel
from pruner.util.files import read_file

_NM_OPTIONS = ("--portability", "--extern-only", "--no-sort", "--quiet")
_BUILT_IN_VARIABLE = b"__spirv_BuiltIn"
# An unscoped mangled name is a function, whose shared declaration does not affect the SPIR-V.
_SPIRV_BUILT_IN = re.compile(rb"_Z\d+__spirv_.*|__spirv_BuiltIn.*")
_APPENDING_VARIABLES = (b"llvm.used", b"llvm.compiler.used", b"llvm.global")


class DeviceLibraryLink(CustomNode):
    """The output of `action`, which links a unit with the merged device libraries. If the unit
    references none of their symbols, a much cheaper action produces the same bytes."""

    action: Action

    async def materialize(self, runner: ActionRunner, label: TaskLabel) -> MaterializedFile:
        return await runner.materialize_node(await self.select_action(runner, label, True), label)

    async def select_action(self, runner: ActionRunner, label: TaskLabel, prefetch: bool) -> Action:
        """Return `action`, or a faster action with the same output.

        With `prefetch`, start building the outline early: that takes as long as listing the
        libraries' symbols, and every unit waits for both.
        """
        unit, merge = self.action.inputs
        assert isinstance(merge, Action)
        outline, nm = _plan_outline(merge), os.path.join(os.path.dirname(merge.tool), "llvm-nm")
        if outline is None or not os.path.exists(nm):
            runner.context.count_disabled_optimization("library outline: these libraries have none")
            return self.action

        async def read_symbols(*files: str | InputArg) -> tuple[frozenset[bytes], frozenset[bytes]]:
            listing = await runner.materialize_node(Action(nm, (*_NM_OPTIONS, *files)), label)
            return _parse_symbols(read_file(listing.path))

        try:
            defined, undefined = await read_symbols(InputArg("", unit))
            # Any other undefined symbol is very likely in a library, so skip listing them.
            if not all(map(_SPIRV_BUILT_IN.fullmatch, undefined)):
                return self.action
            if prefetch:
                # A failure is reported to the first action that uses the outline.
                runner.materialize_node(outline, label).is_awaited = True
            library_defined, library_undefined = await read_symbols(*_list_input_args(merge))
        except TaskFailedError:
            runner.context.count_disabled_optimization("library outline: llvm-nm failed")
            return self.action
        if library_defined & undefined or library_defined & defined or library_undefined & defined:
            return self.action
        return walk.substitute_nodes(self.action, {merge: outline})


@cache
def _plan_outline(merge: Action) -> Action | None:
    """Return the action that builds the outline of `merge`, or None if there is none."""
    built_in_libraries: list[str | InputArg] = []
    other_libraries: list[str | InputArg] = []
    for file in _list_input_args(merge):
        if isinstance(file, str):
            content = read_file(file)
        elif isinstance(file.node, Artifact):
            content = file.node.read()
        else:
            return None
        if any(name in content for name in _APPENDING_VARIABLES):
            return None
        (built_in_libraries if _BUILT_IN_VARIABLE in content else other_libraries).append(file)
    options = [
        arg for arg in merge.args if arg not in built_in_libraries and arg not in other_libraries
    ]
    base_module = (
        Action(merge.tool, (*built_in_libraries, *options))
        if built_in_libraries
        else make_artifact(b"", ".bc", "library")
    )
    return Action(
        merge.tool, ("-only-needed", InputArg("", base_module), *other_libraries, *options)
    )


def _list_input_args(merge: Action) -> list[str | InputArg]:
    args = (arg for arg in merge.args if not isinstance(arg, OutputArg))
    return [arg for arg in args if isinstance(arg, InputArg) or not arg.startswith("-")]


@lru_cache(maxsize=64)
def _parse_symbols(listing: bytes) -> tuple[frozenset[bytes], frozenset[bytes]]:
    """Return the defined and the undefined symbols in the `llvm-nm` output `listing`."""
    rows = re.findall(rb"^(.+) (\w) \S+ \S+$", listing, re.M)
    undefined = frozenset(name for name, kind in rows if kind in b"Uw")
    return frozenset(name for name, kind in rows if kind not in b"Uw"), undefined
