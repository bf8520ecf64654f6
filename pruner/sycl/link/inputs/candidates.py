"""Summarizes the inputs for the dry runs of the driver and of clang-linker-wrapper."""

from collections.abc import Iterable, Sequence

from pruner.errors import FallbackError
from pruner.sycl.link.inputs.model import UNBUNDLED_FORMS, CandidatePayload, InputFile

BundleIds = tuple[tuple[str, ...], tuple[str, ...]]
"""The bundle ids in objects and in archives, which alone determine the driver's jobs."""


def collect_bundle_ids(files: Iterable[InputFile]) -> BundleIds:
    """Return the distinct bundle ids that the driver would find in `files`."""
    object_ids: dict[str, None] = {}
    archive_ids: dict[str, None] = {}
    for file in files:
        for device_input in file.device_inputs:
            if device_input.form in UNBUNDLED_FORMS or (
                device_input.form == "prelinked" and not file.is_whole_archive
            ):
                (archive_ids if file.is_archive else object_ids)[device_input.bundle_id] = None
    return tuple(object_ids), tuple(archive_ids)


def collect_candidate_payloads(files: Sequence[InputFile]) -> tuple[CandidatePayload, ...]:
    """Return the payloads of `files` that can reach an image under the new driver."""
    payloads, metadata_keys = [], set()
    for index, file in enumerate(files):
        for device_input in file.device_inputs:
            if device_input.form in UNBUNDLED_FORMS or not device_input.bundle_id.startswith(
                "sycl-"
            ):
                message = (
                    f"{file.path}: unsupported payload for the new driver: {device_input.bundle_id}"
                )
                raise FallbackError("unknown-job", message)
            metadata_key = (device_input.bundle_id, device_input.metadata_digest)
            has_new_metadata = file.is_whole_archive and metadata_key not in metadata_keys
            if device_input.form == "offload binary" and (
                not device_input.is_empty or has_new_metadata
            ):
                payloads.append(
                    CandidatePayload(device_input, None if file.is_whole_archive else index)
                )
                metadata_keys.add(metadata_key)
    return tuple(payloads)
