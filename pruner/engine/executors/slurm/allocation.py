"""Query scontrol for the nodes of the enclosing Slurm allocation."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pruner.engine.context import Context
from pruner.errors import FallbackError
from pruner.util import resources

_NODE_RESOURCES = re.compile(r"^\s*Nodes=(\S+) CPU_IDs=([\d,-]+) Mem=(\d+)", re.M)


class AllocationError(Exception):
    """The allocation cannot be used, for the reason in the message."""


class SlurmNode(NamedTuple):
    """The resources of the allocation on one machine."""

    name: str
    cpu_count: int
    memory_per_cpu: int
    """Bytes; 0 if Slurm does not schedule memory."""
    het_group: str
    """The component index in a heterogeneous job; empty in any other job."""


async def find_nodes(context: Context) -> list[SlurmNode]:
    """Return the allocation's nodes, without the CPUs that this process already uses.

    Raise AllocationError if scontrol fails or the job is not running.
    """
    job_id = resources.get_slurm_job_id()
    output = await _run_scontrol(context, "--details", "show", "job", "--", job_id)
    # The output also lists the other tasks of a job array, whose nodes this job must not use.
    components = [
        record
        for record in re.split(r"^(?=JobId=)", output, flags=re.M)
        if job_id in (_get_field(record, "JobId"), _get_field(record, "HetJobId"))
        and _get_field(record, "JobState") == "RUNNING"
    ]
    nodes = [node for component in components for node in await _query_nodes(context, component)]
    if not nodes:
        raise AllocationError(f"Slurm job {job_id} is not running")
    local_hostname = os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
    for index, node in enumerate(nodes):
        if node.name == local_hostname:
            nodes[index] = node._replace(cpu_count=node.cpu_count - resources.get_cpu_count())
            break
    return [node for node in nodes if node.cpu_count > 0]


def extract_error_message(lines: Sequence[str], exit_status: int) -> str:
    """Return the first non-empty of `lines`, which is the root cause, or else `exit_status`."""
    non_empty_lines = (line for line in lines if line.strip())
    return next(non_empty_lines, f"exited with status {exit_status}").strip()[:300]


async def _query_nodes(context: Context, job_record: str) -> list[SlurmNode]:
    """Return the nodes in `job_record`: one job, or one component of a heterogeneous job."""
    node_records = {}
    # A site may hide its nodes from users. scontrol then lists one thread for each core.
    with suppress(AllocationError):
        hosts = _get_field(job_record, "NodeList")
        output = await _run_scontrol(context, "--oneliner", "show", "node", hosts)
        node_records = {_get_field(line, "NodeName"): line for line in output.splitlines()}
    nodes, het_group = [], _get_field(job_record, "HetJobOffset")
    for hosts, cpu_ids, mebibytes in _NODE_RESOURCES.findall(job_record):
        id_ranges = [id_range.split("-") for id_range in cpu_ids.split(",")]
        threads = sum(int(id_range[-1]) - int(id_range[0]) + 1 for id_range in id_ranges)
        for name in (await _run_scontrol(context, "show", "hostnames", hosts)).split():
            cpu_count = _count_usable_threads(threads, job_record, node_records.get(name, ""))
            memory = (int(mebibytes) << 20) // cpu_count
            nodes.append(SlurmNode(name, cpu_count, memory, het_group))
    return nodes


def _count_usable_threads(listed_threads: int, job_record: str, node_record: str) -> int:
    """Return how many of `listed_threads` a step can use.

    Slurm lists every hardware thread of the job's cores, but may grant a step fewer.
    """
    per_core, sockets, cores_per_socket, cpus = (
        int(_get_field(node_record, name) or 1)
        for name in ("ThreadsPerCore", "Sockets", "CoresPerSocket", "CPUTot")
    )
    # A site may count each core as one CPU, and a job may have `--threads-per-core`.
    usable_per_core = per_core if cpus > sockets * cores_per_socket else 1
    if (requested := _get_field(job_record, "ReqB:S:C:T").rpartition(":")[2]).isdigit():
        usable_per_core = min(usable_per_core, int(requested))
    return max(listed_threads // per_core * usable_per_core, 1)


def _get_field(record: str, name: str) -> str:
    """Return the value of the field `name` in the scontrol `record`, or an empty string."""
    # JobName is arbitrary user text that extends to the end of its line.
    match = re.search(rf"(?<!\S){name}=(\S*)", re.sub(r" JobName=.*", "", record, count=1))
    return match[1] if match else ""


async def _run_scontrol(context: Context, *args: str) -> str:
    try:
        exit_status, output, *_ = await context.start_process(["scontrol", *args]).result_future
    except FallbackError:
        raise AllocationError("scontrol not found on PATH") from None
    if exit_status:
        raise AllocationError(
            f"scontrol: {extract_error_message(output.stderr.splitlines(), exit_status)}"
        )
    return output.stdout
