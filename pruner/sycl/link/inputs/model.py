"""The inputs of a link and the device code that they contain."""

from typing import Literal, NamedTuple

from pruner.engine.graph.nodes import Artifact
from pruner.payloads.classifier import Classification
from pruner.sycl.link.inputs.deduplication import ImageIdentity

UNBUNDLED_FORMS = ("bundled", "aot object")
DeviceInputForm = Literal["bundled", "aot object", "offload binary", "prelinked", "stripped"]
"""The container of a unit's device code. `aot object` is the output of `-c -fno-sycl-rdc` for an
AOT target, `prelinked` is the output of `-fsycl-link`, and `stripped` has only kernel names."""


class DeviceInput(NamedTuple):
    """The device code of one unit for one target."""

    unit_index: int
    """The index of the unit in its file."""
    form: DeviceInputForm
    bundle_id: str
    artifact: Artifact
    verdict: Classification | None
    """The classification, or None until the payload has been read."""
    is_indexed: bool = False
    """True if a link can select it from an archive by symbol: through `.tgtsym` for a payload, or
    the symbol table for a prelinked object."""
    metadata_digest: str = ""
    """The digest of the flags and metadata of a module that defines nothing."""
    images: tuple[ImageIdentity, ...] = ()
    header: tuple[bytes, int] = (b"", 0)
    """The header and entry offset of an offload binary, for rebuilding it with another image."""

    @property
    def is_empty(self) -> bool:
        return self.verdict is not None and self.verdict.state == "empty"


class InputFile(NamedTuple):
    path: str
    is_archive: bool
    units: tuple[str, ...]
    device_inputs: tuple[DeviceInput, ...] = ()
    host_code: Artifact | None = None
    """The host entry of a `-flto` object, which is a bundle that linkers cannot read."""
    is_whole_archive: bool = False
    """True if the linker links all of its units: an object, or a `--whole-archive` archive."""


class CandidatePayload(NamedTuple):
    """A payload that is passed to the dry run of clang-linker-wrapper."""

    device_input: DeviceInput
    archive_index: int | None
    """The index of its archive, or None if the payload is linked unconditionally."""


class LinkInputs(NamedTuple):
    files: tuple[InputFile, ...]
    """The files on the linker's command line, in order and with duplicates."""
    files_by_path: dict[str, InputFile]
    """The files that the driver graph names by path: device libraries and config file inputs."""
    candidates: tuple[CandidatePayload, ...] = ()
    host_files: tuple[Artifact, ...] = ()
    """The files with payloads, if the offload wrapper takes them as host inputs."""

    def list_distinct_files(self) -> list[InputFile]:
        return list({file.path: file for file in self.files}.values())

    def find_whole_paths(self) -> set[str]:
        """Return the paths that are linked whole at least once."""
        return {file.path for file in self.files if file.is_whole_archive}


def get_bundle_target(bundle_id: str) -> str:
    return bundle_id.removeprefix("sycl-").replace("_image-", "-")
