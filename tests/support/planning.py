"""Plans links from recorded driver job lists and synthetic inputs, without a compiler."""

import json
from pathlib import Path

from fixtures import recordings
from pruner.engine.graph import nodes, walk
from pruner.invocation import classification
from pruner.payloads.classifier import Classification
from pruner.sycl.drivers import driver_query, legacy_driver, linker_wrapper_graph
from pruner.sycl.drivers.model import DeviceLibrary
from pruner.sycl.link import placeholders
from pruner.sycl.link.inputs import candidates
from pruner.sycl.link.inputs.model import DeviceInput, InputFile, LinkInputs
from pruner.sycl.link.plan import planner
from pruner.sycl.nodes import find_pipelines

RECORDED = {
    path.stem: json.loads(path.read_text())
    for path in sorted(recordings.RECORDINGS_DIRECTORY.iterdir())
}


def make_device_input(unit, bundle_id, kernels, form):
    artifact = nodes.make_artifact(f"{unit} {bundle_id}".encode(), ".bc", "payload")
    artifact = artifact.replace(unit=unit, kernels=kernels)
    verdict = Classification("needed", "defines") if kernels else Classification("empty", "nothing")
    metadata_digest = "" if kernels else "flags"
    return DeviceInput(0, form, bundle_id, artifact, verdict, bool(kernels), metadata_digest)


def make_input_file(path, bundle_ids, kernels=(), form="bundled"):
    """Return an object, or a one-member archive, with a payload for each of `bundle_ids`."""
    is_archive = path.endswith(".a")
    unit = f"{path}(member.o)" if is_archive else path
    inputs = tuple(make_device_input(unit, bundle_id, kernels, form) for bundle_id in bundle_ids)
    return InputFile(path, is_archive, (unit,), inputs, is_whole_archive=not is_archive)


def plan_recorded_link(record, args, files=None, host_files=()):
    """Plan the link `args` from the job list in `record`.

    Creates empty input files in the working directory, which must be a temporary one.
    """
    for name in ("host.o", "empty.o", "k.o", "libk.a"):
        Path(name).touch()
    command = placeholders.parse_link_command(classification.Invocation(["true", *args]))
    job_list = driver_query.parse_job_list("\n".join(record["printed"]) + "\n", [])
    form, bundle_ids = "bundled", record["ids"]
    if "dry_run" in record:
        form = "offload binary"
        wrapper_jobs = linker_wrapper_graph.LinkerWrapperJobs(
            list(map(json.loads, record["dry_run"])), record["options"], ""
        )
        driver_graph = linker_wrapper_graph.build_driver_graph(
            job_list, wrapper_jobs, bool(host_files)
        )
    else:
        driver_graph = legacy_driver.build_driver_graph(job_list)
    if files is None:
        default_files = [
            make_input_file("host.o", []),
            make_input_file("empty.o", bundle_ids, (), form),
            make_input_file("k.o", bundle_ids, ("_ZTS1K",), form),
            make_input_file("libk.a", bundle_ids, ("_ZTS1M",), form),
        ]
        files = [file for file in default_files if file.path in args]
    libraries = {
        library.path: make_input_file(library.path, bundle_ids, ("library",), form)
        for library in walk.find_nodes(DeviceLibrary, *driver_graph.files.values())
    }
    payloads = candidates.collect_candidate_payloads(files) if "dry_run" in record else ()
    inputs = LinkInputs(tuple(files), libraries, payloads, host_files)
    return planner.plan_link(command, driver_graph, inputs)


def summarize_pipelines(plan):
    """Return the name, target, units and back-end tools of each pipeline of `plan`."""
    return [
        (
            pipeline.name,
            pipeline.target.replace("-unknown-unknown", ""),
            [payload.unit for payload in walk.find_payloads(pipeline)],
            [action.name for action in walk.find_nodes(nodes.Action, pipeline.back_end)],
        )
        for pipeline in find_pipelines(*plan.wrapper_objects)
    ]
