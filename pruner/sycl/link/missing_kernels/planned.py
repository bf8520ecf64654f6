"""Finds the input kernels for which a plan builds no image."""

from collections.abc import Iterator

from pruner.engine.graph import walk
from pruner.sycl.drivers.model import OffloadDriver
from pruner.sycl.drivers.selection import get_offload_driver
from pruner.sycl.link.inputs.model import DeviceInput, get_bundle_target
from pruner.sycl.link.missing_kernels.model import MissingKernels
from pruner.sycl.link.plan.model import Plan
from pruner.sycl.link.plan.selection import find_placeholders
from pruner.sycl.nodes import find_pipelines
from pruner.targets.target_names import normalize_target

_OTHER_DRIVER = "was compiled with --offload-new-driver, and the link is not"
_STRIPPED = "has no device code left in its object"
_NOT_EXTRACTED = "is in a member that the device link does not take from its archive"


def find_missing_kernels(plan: Plan) -> Iterator[MissingKernels]:
    """Yield the kernels of each unit of `plan` that have no image for a target."""
    all_inputs = [device_input for file in plan.inputs.files for device_input in file.device_inputs]
    kernels_by_target = _collect_kernels_by_target(plan, all_inputs)
    linked_kernels = set[str]().union(*kernels_by_target.values())
    prelinked = {
        name
        for device_input in all_inputs
        if device_input.form == "prelinked"
        for name in device_input.artifact.kernels
    }
    whole_paths = plan.inputs.find_whole_paths()
    for file in plan.inputs.list_distinct_files():
        inputs_by_unit: dict[int, list[DeviceInput]] = {}
        for device_input in file.device_inputs:
            if device_input.bundle_id.startswith("sycl-"):
                inputs_by_unit.setdefault(device_input.unit_index, []).append(device_input)
        for device_inputs in inputs_by_unit.values():
            names = (
                name for device_input in device_inputs for name in device_input.artifact.kernels
            )
            kernels = dict.fromkeys(name for name in names if name not in prelinked)
            for target, target_kernels in kernels_by_target.items():
                # A target that the driver added, and that no input has, is not reported.
                if missing := tuple(
                    name for name in kernels if name not in (target_kernels or linked_kernels)
                ):
                    cause = _find_cause(
                        device_inputs, target, get_offload_driver(plan.driver_graph.job_list)
                    )
                    yield MissingKernels(
                        device_inputs[0].artifact.unit,
                        missing,
                        target,
                        cause,
                        file.path not in whole_paths,
                    )


def _collect_kernels_by_target(plan: Plan, device_inputs: list[DeviceInput]) -> dict[str, set[str]]:
    """Return the kernels that get an image, for each target of `plan`."""
    bundle_ids = dict.fromkeys(
        placeholder.bundle_id for placeholder in find_placeholders(plan.driver_graph)
    )
    kernels_by_target: dict[str, set[str]] = {
        _get_target_name(bundle_id): set() for bundle_id in bundle_ids
    }
    for pipeline in find_pipelines(*plan.wrapper_objects):
        for payload in walk.find_payloads(pipeline.split):
            kernels_by_target.setdefault(_get_target_name(pipeline.target), set()).update(
                payload.kernels
            )
    for device_input in device_inputs:
        if device_input.form == "aot object" and device_input.bundle_id in bundle_ids:
            kernels_by_target[_get_target_name(device_input.bundle_id)].update(
                device_input.artifact.kernels
            )
    return kernels_by_target


def _find_cause(device_inputs: list[DeviceInput], target: str, driver: OffloadDriver) -> str:
    forms = {device_input.form for device_input in device_inputs}
    if "stripped" in forms:
        return _STRIPPED
    if "offload binary" in forms and "offload binary" not in driver.input_forms:
        return _OTHER_DRIVER
    targets = dict.fromkeys(
        _get_target_name(device_input.bundle_id)
        for device_input in device_inputs
        if device_input.artifact.kernels
    )
    if list(targets) == [target] or (target in targets and driver.matches_targets_independently):
        return _NOT_EXTRACTED
    return f"was compiled for {', '.join(other for other in targets if other != target)} only"


def _get_target_name(bundle_id: str) -> str:
    return normalize_target(get_bundle_target(bundle_id))
