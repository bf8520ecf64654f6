"""The interface of an offload driver, its graph, and the placeholders that the planner replaces."""

from typing import Literal, NamedTuple, Protocol

from pruner.engine.context import Context
from pruner.engine.graph.nodes import Action, Node
from pruner.sycl.link.inputs.model import DeviceInputForm, LinkInputs
from pruner.toolchain.job_list import JobList
from pruner.util.files import WORKSPACE

UnbundledForm = Literal["object", "each member", "packed archive"]


class InputPlaceholder(Node):
    """A position in the driver graph for the payloads of one target."""

    bundle_id: str
    translate: Action | None
    """The action that converts a payload to bitcode if it is in another format."""


class UnbundledInput(InputPlaceholder):
    """The payloads that the legacy driver unbundles from the file at `path`."""

    path: str
    form: UnbundledForm


class ExtractedInput(InputPlaceholder):
    """One payload that the linker wrapper extracts."""

    candidate_index: int
    """The index into `LinkInputs.candidates`."""


class DeviceLibrary(InputPlaceholder):
    """The payload of the toolchain's object at `path`."""

    path: str


class HostCode(Node):
    """The host part of the fat object at `path`."""

    path: str


class DriverGraph(NamedTuple):
    """The driver's jobs as a graph, with a placeholder for each input."""

    job_list: JobList
    host_commands: list[list[str]]
    """The commands that process sources and host code. The last writes the output."""
    files: dict[str, Node]
    """The content of each temporary file that a host command reads and none writes: a
    WrapperObject, an UnbundledInput with AOT images, or HostCode."""
    job_limit: int = 0

    def is_link(self, command: list[str]) -> bool:
        """Return True if `command` links the host code of the user's objects."""
        return any(isinstance(self.files.get(arg), HostCode) for arg in command)

    @property
    def linker_command(self) -> list[str] | None:
        return next(filter(self.is_link, reversed(self.host_commands)), None)


class OffloadDriver(Protocol):
    """One of icpx's two offload drivers. `get_offload_driver` selects it from a job list."""

    input_forms: tuple[DeviceInputForm, ...]
    """The forms of device code that the driver reads."""
    needs_compiled_sources: bool
    """True if the graph can be built only after the command's sources are compiled."""
    lists_implicit_inputs: bool
    """True if the jobs name each file with payloads that the driver itself adds to the link."""
    matches_targets_independently: bool
    """True if a unit's other targets never prevent the link of its payload for one target."""

    def get_linker_command(self, job_list: JobList) -> list[str] | None:
        """Return the command in `job_list` that lists all the linker's inputs, if there is one."""

    def build_graph(
        self, job_list: JobList, inputs: LinkInputs, context: Context
    ) -> tuple[DriverGraph, LinkInputs]:
        """Return the graph of `job_list`, and `inputs` with the candidates that it refers to."""


def split_temporary_paths(arg: str) -> tuple[str, list[str]]:
    """Split `arg` into its prefix and the comma-separated temporary paths that follow it."""
    prefix, separator, rest = arg.partition(f"{WORKSPACE}/")
    if not separator or " -###" in arg:
        return arg, []
    return prefix, [path for path in (separator + rest).split(",") if path.startswith(WORKSPACE)]
