"""Builds a fat binary one device at a time, so that devices compile in parallel and are cached
separately.

Releases of ocloc differ in how they name, merge and order devices. Each device list therefore gets
a self-test: a tiny kernel is built both ways, and the list is split only if the bytes are equal.
"""

import re
from typing import NamedTuple

from pruner.engine import tool_output
from pruner.engine.action_runner import ActionRunner
from pruner.engine.failures import TaskFailedError
from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action, Artifact
from pruner.engine.keys import get_command_template
from pruner.engine.task import ActionResult, ImageLabel, TaskLabel
from pruner.formats.containers import fat_binary_writer, gpu_fat_binary
from pruner.formats.region import FormatError, Region
from pruner.sycl.ocloc.ocloc_commands import make_tiny_kernel, read_devices
from pruner.util.event_loop import Future
from pruner.util.processes import CapturedOutput

_SELF_TEST_LABEL = TaskLabel("a self-test of ocloc")


class Layout(NamedTuple):
    """The structure of the fat binary that ocloc builds for a device list."""

    members: list[str]
    """The member name of each device, such as `12.55.8` or `bmg`."""
    actions: list[Action]
    """The action that compiles the tiny kernel for each device."""
    generic_ir: bytes
    """The tiny kernel's `generic_ir` member, or empty if there is none."""
    warnings: str = ""
    """The part of ocloc's stdout that belongs to no single device."""

    def join_binaries(self, results: list[ActionResult], spirv: Artifact) -> bytes:
        binaries = zip(self.members, (result.artifact.read() for result in results), strict=True)
        ir = self.generic_ir and fat_binary_writer.build_generic_ir(self.generic_ir, spirv.read())
        return fat_binary_writer.serialize_fat_binary(binaries, ir)

    def join_logs(self, results: list[ActionResult]) -> CapturedOutput:
        """Return the output that one ocloc run for all devices would print."""
        outputs = [CapturedOutput(self.warnings)]
        for action, result in zip(self.actions, results, strict=True):
            success_line = f"Build succeeded for : {read_devices(action)}.\n"
            outputs.append(
                CapturedOutput(
                    result.log.stdout.replace("Build succeeded.\n", success_line), result.log.stderr
                )
            )
        return tool_output.join_outputs(outputs)


class FatBinaryBuilder:
    def __init__(self, runner: ActionRunner) -> None:
        self._runner = runner
        self._loop = runner.context.loop
        self._layouts: dict[tuple[str, ...], Future[Layout | None]] = {}

    def find_layout(self, action: Action) -> Future[Layout | None]:
        """Start the self-test for the devices of `action`. The result is None if it cannot be
        split.
        """
        template = get_command_template(action)
        if template not in self._layouts:
            self._layouts[template] = self._loop.create_task(self._detect_layout(action))
            # A link with no image for these devices never awaits the result.
            self._layouts[template].is_awaited = True
        return self._layouts[template]

    async def build_image(self, action: Action, label: ImageLabel) -> ActionResult:
        """Run the back-end action `action`, one device at a time if it builds a fat binary."""
        layout = await self.find_layout(action) if read_devices(action) else None
        if layout is None:
            return await self._runner.run_action(action, label)
        (spirv,) = walk.find_nodes(Artifact, action)
        device_actions = [
            walk.substitute_nodes(device_action, {make_tiny_kernel(): spirv})
            for device_action in layout.actions
        ]
        try:
            results = await self._loop.gather(
                self._runner.get_or_run_action(
                    device_action, label.replace(device=read_devices(device_action))
                )
                for device_action in device_actions
            )
        except TaskFailedError:
            self._disable_splitting("a device failed")
            return await self._runner.run_action(action, label)
        artifact = self._runner.context.workspace.spool_content(
            layout.join_binaries(results, spirv), ".out"
        )
        seconds = sum(result.seconds for result in results)
        return ActionResult(artifact, layout.join_logs(results), seconds, len(results))

    async def _detect_layout(self, action: Action) -> Layout | None:
        devices = read_devices(action)
        if not devices or len(action.inputs) != 1:
            return None
        is_list = "," in devices or ":" in devices
        if self._runner.action_cache.keys.find_uncacheable_reason(get_command_template(action)):
            return (
                self._disable_splitting("ocloc is a script, or has files of its own")
                if is_list
                else None
            )
        if not is_list and len(await self._query_device_ids(action, devices)) < 2:
            return None
        try:
            return await self._run_self_test(
                walk.substitute_nodes(action, {action.inputs[0]: make_tiny_kernel()})
            )
        except TaskFailedError, FormatError:
            return self._disable_splitting("the self-test failed")

    async def _run_self_test(self, action: Action) -> Layout | None:
        # Only ocloc's stdout gives the device name with which it compiles each member.
        verbose_action = action.replace(
            args=tuple(arg for arg in action.args if arg not in ("-q", "-qq"))
        )
        reference = await self._runner.get_or_run_action(verbose_action, _SELF_TEST_LABEL)
        content = Region(reference.artifact.read())
        if not gpu_fat_binary.is_fat_binary(content):
            return None
        binaries, generic_ir = gpu_fat_binary.read_fat_binary(content)
        devices = re.findall(r"^Build succeeded for : (.*)\.$", reference.log.stdout, re.M)
        device_actions = [await self._make_device_action(action, device) for device in devices]
        results = await self._loop.gather(
            self._runner.get_or_run_action(device_action, _SELF_TEST_LABEL)
            for device_action in device_actions
        )
        layout = Layout(
            [member for member, _ in binaries], device_actions, bytes(generic_ir or b"")
        )
        if len(results) != len(binaries) or layout.join_binaries(
            results, make_tiny_kernel()
        ) != bytes(content):
            return self._disable_splitting("it does not give the same bytes")
        device_lines = layout.join_logs(results).stdout.splitlines(keepends=True)
        lines = reference.log.stdout.splitlines(keepends=True) if verbose_action == action else []
        return layout._replace(warnings="".join(line for line in lines if line not in device_lines))

    async def _make_device_action(self, action: Action, device: str) -> Action:
        """Return `action` for only `device`, without the `-device_options` of other devices.

        The cache key of a device then does not depend on the rest of the list.
        """
        args = list(action.args)
        args[args.index("-device") + 1] = device
        for index in reversed(
            [index for index, arg in enumerate(args[:-2]) if arg == "-device_options"]
        ):
            device_ids = await self._query_device_ids(action, device)
            option_device_ids = [
                await self._query_device_ids(action, name)
                for name in str(args[index + 1]).split(",")
            ]
            if device_ids and all(ids and ids.isdisjoint(device_ids) for ids in option_device_ids):
                del args[index : index + 3]
        return action.replace(args=(*args, "-exclude_ir"))

    async def _query_device_ids(self, action: Action, name: str) -> set[str]:
        """Return the IP versions of the device or family `name`; empty if `ocloc ids` fails."""
        if re.fullmatch(r"\d+\.\d+\.\d+", name):
            return {name}
        try:
            listing = await self._runner.get_or_run_action(
                Action(action.tool, ("ids", name)), _SELF_TEST_LABEL
            )
        except TaskFailedError:
            return set()
        return set(re.findall(r"^\d+\.\d+\.\d+$", listing.artifact.read().decode(), re.M))

    def _disable_splitting(self, reason: str) -> Layout | None:
        self._runner.context.count_disabled_optimization(f"a device at a time: {reason}")
        return None
