"""Run links in a Slurm allocation, with gates that block their jobs so that tests never race."""

import json
import os
import subprocess
from functools import cache

from fixtures.objects import compile_numbered_samples, compile_sample
from fixtures.toolchains import CURRENT_ICPX
from tests.support.build_directory import PRUNER, read_kernel_images, wait_until
from tests.support.kernels import GEN

KERNEL_COUNT = 10
PER_KERNEL = ["-shared", "-fsycl-device-code-split=per_kernel"]
GPU_FLAGS = [*PER_KERNEL, GEN, "-Xs", "-device bmg-g21"]
LOCAL = "local"
ALL_HOSTS = (LOCAL, "node1", "node2")


def compile_minimal_kernels(count=KERNEL_COUNT, target=GEN):
    return compile_numbered_samples(CURRENT_ICPX, "bare", range(count), "-fsycl", target)


@cache
def _build_gate_library():
    gate_object = compile_sample(CURRENT_ICPX, "gate")
    library, temporary_path = (
        gate_object.with_suffix(".so"),
        gate_object.with_suffix(f".{os.getpid()}.so"),
    )
    if not library.exists():
        link = [
            "icpx",
            "-shared",
            "-no-intel-lib",
            "-nostdlib++",
            gate_object,
            "-o",
            temporary_path,
        ]
        subprocess.run(link, env=CURRENT_ICPX.env, check=True)
        temporary_path.rename(library)
    return str(library)


class SlurmBuild:
    """A build in an allocation, with one local slot and a temporary directory per node."""

    def __init__(self, build_directory, cluster, variables, stock_images):
        self.build_directory = build_directory
        self.cluster = cluster
        self.job_id = variables["SLURM_JOB_ID"]
        self.stock_images = stock_images
        self.gates = build_directory.root / "gates"
        self.gates.mkdir()
        self.links = {}
        build_directory.env["PATH"] = f"{cluster.bin_directory}:{build_directory.env['PATH']}"
        self.env = variables | {
            "PRUNER_CLUSTER": "slurm",
            "PRUNER_JOBS": "1",
            "PRUNER_TRACE": str(build_directory / "traces"),
            "LD_PRELOAD": _build_gate_library(),
            "GATES": str(self.gates),
        }
        for node in cluster.nodes:
            (build_directory.root / node).mkdir()
            self.configure_node(node)

    def configure_node(self, node, prolog="", **variables):
        variables = {"TMPDIR": self.build_directory.root / node} | variables
        exports = (f"echo 'export {name}={value}'" for name, value in variables.items())
        self.cluster.set_task_prolog(node, "\n".join([*exports, prolog]))

    def close_gates(self, *hosts):
        for host in hosts:
            (self.gates / f"{host}.closed").touch()

    def open_gates(self, *hosts):
        for host in hosts or ALL_HOSTS:
            (self.gates / f"{host}.closed").unlink(missing_ok=True)

    def read_started_jobs(self, host):
        """Return the pid and the input path of each code generator that started on `host`."""
        log = self.gates / f"{host}.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [(int(line.partition(" ")[0]), line.partition(" ")[2]) for line in lines]

    def wait_for_jobs_on(self, *hosts):
        wait_until(lambda: all(map(self.read_started_jobs, hosts)), 120)

    def start_link(self, *args, out="pruned", prefix_argv=(), env=None, **options):
        argv = [
            *prefix_argv,
            PRUNER,
            "icpx",
            "-fsycl",
            *(args or [*GPU_FLAGS, *compile_minimal_kernels()]),
            "-o",
            out,
        ]
        with open(self.build_directory / f"{out}.log", "w") as log_file:
            options = {"stdout": log_file, "stderr": log_file, "process_group": 0} | options
            self.links[out] = self.build_directory.start(
                *argv, env=self.env | (env or {}), **options
            )
        return self.links[out]

    def start_blocked_link(self, *args, **options):
        """Start a link with all gates closed, and wait until every host has a blocked job."""
        self.close_gates(*ALL_HOSTS)
        link = self.start_link(*args, **options)
        self.wait_for_jobs_on(*ALL_HOSTS)
        return link

    def read_output(self, out="pruned"):
        return (self.build_directory / f"{out}.log").read_text()

    def read_warnings(self):
        lines = self.read_output().splitlines()
        return [line.removeprefix("pruner: warning: ") for line in lines if "pruner:" in line]

    def wait_for_warning(self, text):
        wait_until(lambda: text in self.read_output(), 120)

    def finish_and_verify(self, out="pruned", stock=None):
        """Open all gates, wait for the link of `out`, and assert that it has the stock images."""
        self.open_gates()
        assert self.links[out].wait(120) == 0, self.read_output(out)
        expected = read_kernel_images(self.build_directory / stock) if stock else self.stock_images
        assert len(expected) > 1 and read_kernel_images(self.build_directory / out) == expected

    def read_job_locations(self):
        """Return the tool name and the node of each job in the traces so far."""
        traces = (
            json.loads(path.read_text()) for path in (self.build_directory / "traces").iterdir()
        )
        events = (event for trace in traces for event in trace["traceEvents"])
        return [
            (event["name"], event["args"]["where"]) for event in events if event["cat"] == "job"
        ]

    def get_used_nodes(self):
        return {host for _, host in self.read_job_locations()} & set(self.cluster.nodes)

    def list_leaked_resources(self):
        directories = [
            self.build_directory.temporary_directory,
            *(self.build_directory.root / node for node in self.cluster.nodes),
        ]
        return [
            *self.cluster.list_steps(),
            *(path for directory in directories for path in directory.iterdir()),
        ]

    def terminate_links(self):
        self.open_gates()
        for link in self.links.values():
            link.terminate()
            link.wait()
