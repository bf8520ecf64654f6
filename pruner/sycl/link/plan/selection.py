"""Selects the device inputs that replace each input placeholder of the driver graph."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache

from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Artifact, make_artifact
from pruner.errors import FallbackError
from pruner.payloads.classifier import NO_PAYLOAD, Classification
from pruner.sycl.drivers.model import (
    DeviceLibrary,
    DriverGraph,
    ExtractedInput,
    InputPlaceholder,
    UnbundledInput,
)
from pruner.sycl.drivers.selection import get_offload_driver
from pruner.sycl.link import placeholders
from pruner.sycl.link.inputs.model import (
    UNBUNDLED_FORMS,
    DeviceInput,
    InputFile,
    LinkInputs,
    get_bundle_target,
)
from pruner.sycl.link.placeholders import STUB_ARCHIVE, STUB_INPUTS, LinkCommand
from pruner.sycl.link.plan.model import MERGED_FOR_METADATA, UnitVerdict
from pruner.sycl.nodes import MemberId

SelectedInputs = list[tuple[InputFile, list[DeviceInput]]]


def find_placeholders(driver_graph: DriverGraph) -> list[InputPlaceholder]:
    """Return the placeholders in `driver_graph` for the user's payloads."""
    input_placeholders = walk.find_nodes(InputPlaceholder, *driver_graph.files.values())
    return [
        placeholder
        for placeholder in input_placeholders
        if not isinstance(placeholder, DeviceLibrary)
    ]


class InputSelector:
    def __init__(self, command: LinkCommand, driver_graph: DriverGraph, inputs: LinkInputs) -> None:
        self._inputs = inputs
        self._offload_driver = get_offload_driver(driver_graph.job_list)
        self._placeholders = find_placeholders(driver_graph)
        # The driver unbundles by path the inputs that it finds itself, as in a config file.
        paths = (
            placeholder.path
            for placeholder in self._placeholders
            if isinstance(placeholder, UnbundledInput)
        )
        unbundled_paths = {os.path.realpath(path) for path in paths if path in inputs.files_by_path}
        self._files_by_stub: dict[str, list[InputFile]] = {}
        for file in inputs.files:
            if file.device_inputs and not (
                unbundled_paths and os.path.realpath(file.path) in unbundled_paths
            ):
                stub_object = placeholders.get_stub_object_path(
                    command.sources_before.get(file.path, 0)
                )
                stub = STUB_ARCHIVE if file.is_archive else stub_object
                self._files_by_stub.setdefault(stub, []).append(file)
        self._metadata_inputs: set[tuple[str, DeviceInput]] = set()
        """The empty payloads that are merged only for their metadata, with their units."""

    def select_needed(self, placeholder: InputPlaceholder) -> SelectedInputs:
        """Return the device inputs of each file of `placeholder` that are not known to be empty."""
        return [
            (file, [device_input for device_input in device_inputs if not device_input.is_empty])
            for file, device_inputs in self._find_candidates(placeholder)
        ]

    def select_merged(
        self, input_placeholders: Sequence[InputPlaceholder], has_sources: bool
    ) -> dict[InputPlaceholder, SelectedInputs]:
        """Return the inputs to merge into one module, or {} if the module would be empty.

        The flags and debug info of an empty payload reach the images, so the first empty payload
        with each metadata digest is kept.
        """
        needed = (
            device_inputs
            for placeholder in input_placeholders
            for _, device_inputs in self.select_needed(placeholder)
        )
        if not has_sources and not any(needed):
            return {}
        metadata_digests: set[str] = set()

        def select_input(device_input: DeviceInput) -> bool:
            if (
                device_input.is_empty
                and device_input.metadata_digest
                and device_input.metadata_digest not in metadata_digests
            ):
                metadata_digests.add(device_input.metadata_digest)
                self._metadata_inputs.add((device_input.artifact.unit, device_input))
            return (
                not device_input.is_empty
                or (device_input.artifact.unit, device_input) in self._metadata_inputs
            )

        candidates = {
            placeholder: self._find_candidates(placeholder) for placeholder in input_placeholders
        }
        return {
            placeholder: [
                (file, list(filter(select_input, device_inputs))) for file, device_inputs in files
            ]
            for placeholder, files in candidates.items()
        }

    def select_library(self, placeholder: DeviceLibrary) -> Artifact:
        """Return the payload of the device library `placeholder`; empty if it lacks the target."""
        file = self._inputs.files_by_path[placeholder.path]
        if not file.units:
            raise FallbackError("missing-file", placeholder.path)
        device_inputs = _match_device_inputs(
            file, placeholder.bundle_id, self._offload_driver.input_forms
        )
        return (
            device_inputs[0].artifact.replace(role="library")
            if device_inputs
            else make_artifact(b"", ".bc", "library")
        )

    def list_verdicts(self) -> Iterator[UnitVerdict]:
        """Yield a verdict per unit and target. Call this after all `select_*` calls."""
        files = self._inputs.list_distinct_files()
        targets = list(
            dict.fromkeys(
                get_bundle_target(placeholder.bundle_id) for placeholder in self._placeholders
            )
        )
        input_targets = {
            get_bundle_target(device_input.bundle_id)
            for file in files
            for device_input in file.device_inputs
        }
        targets = [target for target in targets if target in input_targets] or targets[:1]
        for file in files:
            verdicts: dict[tuple[int, str], Classification] = {}
            for device_input in sorted(
                file.device_inputs, key=lambda device_input: not device_input.is_empty
            ):
                is_kept_for_metadata = (
                    device_input.artifact.unit,
                    device_input,
                ) in self._metadata_inputs
                verdict = MERGED_FOR_METADATA if is_kept_for_metadata else device_input.verdict
                for target in (
                    targets
                    if device_input.form == "prelinked"
                    else [get_bundle_target(device_input.bundle_id)]
                ):
                    verdicts[device_input.unit_index, target] = verdict or NO_PAYLOAD
            for index, unit in enumerate(file.units):
                member = MemberId(file.path, index)
                for target in targets:
                    yield unit, target, verdicts.get((index, target), NO_PAYLOAD), member

    def _find_candidates(self, placeholder: InputPlaceholder) -> SelectedInputs:
        if isinstance(placeholder, ExtractedInput):
            device_input = self._inputs.candidates[placeholder.candidate_index].device_input
            return [(InputFile(device_input.artifact.unit, False, ()), [device_input])]
        assert isinstance(placeholder, UnbundledInput)
        if placeholder.path.startswith(STUB_INPUTS):
            files = self._files_by_stub.get(placeholder.path, [])
        else:
            files = [self._inputs.files_by_path[placeholder.path]]
        return [
            (file, _match_device_inputs(file, placeholder.bundle_id, UNBUNDLED_FORMS))
            for file in files
        ]


def _match_device_inputs(
    file: InputFile, bundle_id: str, forms: tuple[str, ...]
) -> list[DeviceInput]:
    """Return the device inputs of `file` that have `bundle_id` and one of `forms`.

    Raise FallbackError if a unit matches only under the bundler's looser comparison.
    """
    device_inputs = [
        device_input for device_input in file.device_inputs if device_input.form in forms
    ]
    exact_matches = [
        device_input for device_input in device_inputs if device_input.bundle_id == bundle_id
    ]
    matched_units = {device_input.unit_index for device_input in exact_matches}
    for device_input in device_inputs:
        actual_id = device_input.bundle_id
        is_equivalent = _normalize_bundle_id(actual_id) == _normalize_bundle_id(bundle_id)
        if is_equivalent and device_input.unit_index not in matched_units:
            raise FallbackError(
                "target-spelling",
                f"{device_input.artifact.unit} has bundle id {actual_id}, expected {bundle_id}",
            )
    return exact_matches


@cache
def _normalize_bundle_id(bundle_id: str) -> list[str]:
    """Return the components of `bundle_id` that clang-offload-bundler compares."""
    components = re.split("-+", bundle_id.partition(":")[0].strip("-"))
    return [component for component in components if component not in ("unknown", "sycldevice")]
