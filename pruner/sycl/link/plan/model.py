"""The immutable result of planning a link."""

from typing import NamedTuple

from pruner.payloads.classifier import Classification
from pruner.sycl.drivers.model import DriverGraph
from pruner.sycl.link.inputs.model import LinkInputs
from pruner.sycl.link.placeholders import LinkCommand
from pruner.sycl.nodes import HostCommand, MemberId, WrapperObject

MERGED_FOR_METADATA = Classification(
    "empty", "defines nothing, but is merged as the first with its flags"
)

UnitVerdict = tuple[str, str, Classification, MemberId]
"""The unit's name, a target, its classification for that target, and its file and index."""


class Plan(NamedTuple):
    command: LinkCommand
    driver_graph: DriverGraph
    inputs: LinkInputs
    host_commands: tuple[HostCommand, ...]
    """The commands in the driver's order. The last writes `output` and is the graph's root."""
    output: str
    verdicts: tuple[UnitVerdict, ...] = ()

    @property
    def wrapper_objects(self) -> list[WrapperObject]:
        """The distinct wrapper objects that the host commands read."""
        nodes = (node for host_command in self.host_commands for node in host_command.inputs)
        return list(dict.fromkeys(node for node in nodes if isinstance(node, WrapperObject)))

    @property
    def pruned_count(self) -> int:
        """The number of (unit, target) pairs that the device link omits."""
        verdicts = (verdict for _, _, verdict, _ in self.verdicts)
        return sum(
            verdict.state == "empty" and verdict != MERGED_FOR_METADATA for verdict in verdicts
        )


def keeps_old_output(driver_graph: DriverGraph) -> bool:
    """Return True if the driver keeps a previous output when a job other than the last fails.

    From 2025.3, icpx removes it whichever job fails. Unknown drivers are assumed to keep it.
    """
    return not driver_graph.job_list.toolchain.capabilities.removes_output_on_any_failure
