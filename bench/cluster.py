"""Benchmark back-end jobs on a real Slurm cluster whose nodes all run on this machine."""

import json
import operator
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.gpu import GPU_AOT, PER_KERNEL
from bench.links import PARALLEL, LinkCommands, assert_same_kernels
from bench.timing import Command, Measurements, consume_stats, measure_interleaved
from fixtures import corpus, slurm
from fixtures.objects import compile_sample
from fixtures.toolchains import CURRENT_ICPX

_NODE_COUNT, _CPUS_PER_NODE = 4, 16
_EIGHT_DEVICES = "tgllp,dg1,acm-g10,acm-g11,pvc,bmg-g21,lnl-m,ptl-h"
# The number of kernels of each length. Most are of medium length, and a few are long.
_COPIES_BY_ROUNDS = {16: 12, 32: 20, 64: 32, 128: 40, 256: 32, 384: 16, 512: 8}


@contextmanager
def _start_allocation(
    node_count: int, cpus_per_node: int, *cpu_affinity: int
) -> Iterator[dict[str, str]]:
    """Start a cluster, allocate all its nodes and yield the environment of a link in it."""
    with (
        slurm.start_cluster(node_count, cpus_per_node, cpu_affinity) as cluster,
        cluster.allocate_nodes(f"--nodes={node_count}", "--exclusive") as variables,
    ):
        path = f"{cluster.bin_directory}:{CURRENT_ICPX.env['PATH']}"
        yield variables | {"PRUNER_CLUSTER": "slurm", "PATH": path}


def _read_traced_jobs() -> list[Any]:
    """Return the job events of the most recent link's trace."""
    trace = max(Path("traces").iterdir(), key=os.path.getmtime)
    events = json.loads(trace.read_text())["traceEvents"]
    return [event for event in events if event["cat"] == "job"]


def measure_cluster() -> Measurements:
    """Real ocloc, 40 images for three devices: the launcher on one core, a node on another"""
    launcher_cpu, node_cpu, *_ = sorted(os.sched_getaffinity(0))
    flags = [GPU_AOT, "-Xs", "-device pvc,bmg-g21,lnl-m", PER_KERNEL]
    units = corpus.build_corpus(CURRENT_ICPX, 1, 1, 4, GPU_AOT, "-DKERNELS=10")
    links = LinkCommands(CURRENT_ICPX, flags, units.objects)

    trace_env = {"PRUNER_TRACE": "traces"}

    def pin_to_launcher_cpu(command: Command) -> Command:
        return replace(command, argv=["taskset", "--cpu-list", str(launcher_cpu), *command.argv])

    with _start_allocation(1, 1, node_cpu) as allocation_env:
        cold = {
            "nothing cached: one core": pin_to_launcher_cpu(
                links.make_cached_link(None, trace_env)
            ),
            "nothing cached: pruner": pin_to_launcher_cpu(
                links.make_cached_link(None, allocation_env)
            ),
        }
        # Single rounds, since one run uses most of the time limit of `measure_interleaved`.
        rounds = [measure_interleaved(cold, rounds=1) for _ in range(3)]
        results = {name: sorted(times[name] for times in rounds)[1] for name in cold}
        stats = consume_stats()
        links.make_stock_link(PARALLEL).run()
        assert_same_kernels()
        results |= {
            "ocloc's part of the one core's time": _sum_job_seconds(_read_traced_jobs(), "ocloc"),
            "llvm-spirv's part": _sum_job_seconds(_read_traced_jobs(), "llvm-spirv"),
            "jobs on the node (count)": stats["cluster_jobs"],
            "steps (count)": stats["cluster_steps"],
        }
        cached_env = allocation_env | {"PRUNER_CACHE_DIR": "cache"}
        warm = {
            "warm: the setting off": links.make_pruner_link(cached_env | {"PRUNER_CLUSTER": ""}),
            "warm: pruner": links.make_pruner_link(cached_env),
        }
        results |= measure_interleaved(warm, rounds=21)
        return results | {"steps of a warm link (count)": consume_stats()["cluster_steps"]}


def measure_cluster_simulated() -> Measurements:
    """64 slots on four nodes, 160 images for eight devices, a back end that sleeps"""
    units = [_compile_graded_sample(rounds, copies) for rounds, copies in _COPIES_BY_ROUNDS.items()]
    times = dict(map(_measure_real_job, _COPIES_BY_ROUNDS))
    total_job_seconds = sum(
        map(operator.mul, times.values(), _COPIES_BY_ROUNDS.values(), strict=False)
    )
    total_job_seconds *= len(_EIGHT_DEVICES.split(","))
    links = LinkCommands(
        CURRENT_ICPX, ["-shared", GPU_AOT, "-Xs", f"-device {_EIGHT_DEVICES}", PER_KERNEL], units
    )
    with _start_allocation(_NODE_COUNT, _CPUS_PER_NODE) as allocation_env:
        settings = allocation_env | {
            "PATH": f"{_build_sleeping_ocloc().parent}:{allocation_env['PATH']}",
            "REAL_OCLOC": str(CURRENT_ICPX.ocloc.program),
            "OCLOC_TIMES": " ".join(f"{size} {seconds}" for size, seconds in times.items()),
            "PRUNER_JOBS": "2",
            "PRUNER_TRACE": "traces",
        }
        link_seconds = links.make_cached_link(None, settings).run()
    jobs = _read_traced_jobs()
    remote_jobs = [job for job in jobs if job["args"]["where"].startswith("node")]
    first_start, last_end = (
        min(job["ts"] for job in remote_jobs) / 1e6,
        max(job["ts"] + job["dur"] for job in remote_jobs) / 1e6,
    )
    ideal_seconds = total_job_seconds / (_NODE_COUNT * _CPUS_PER_NODE + 2)
    return {
        "all sleeps": total_job_seconds,
        "the shortest": min(times.values()),
        "the longest": max(times.values()),
        "all sleeps, spread evenly over 64 + 2 slots": ideal_seconds,
        "the whole link": link_seconds,
        "before the first job on a node": first_start,
        "after the last": link_seconds - last_end,
        "merging and splitting": _sum_job_seconds(jobs, "llvm-link", "sycl-post-link"),
        "translating to SPIR-V": _sum_job_seconds(jobs, "llvm-spirv"),
        "share of the ideal speed-up (%)": 100 * ideal_seconds / link_seconds,
        "the same, from the first job on a node to the last (%)": 100
        * ideal_seconds
        / (last_end - first_start),
        "jobs on the nodes (count)": len(remote_jobs),
        "steps (count)": consume_stats()["cluster_steps"],
    }


def _compile_graded_sample(rounds: int, copies: int, *flags: str) -> Path:
    sizes = f"-DROUNDS={rounds}", f"-DCOPIES={copies}"
    return compile_sample(CURRENT_ICPX, "graded", *sizes, "-fsycl", GPU_AOT, *flags)


def _measure_real_job(rounds: int) -> tuple[int, float]:
    """Return the image size of a kernel with `rounds`, and real ocloc's CPU seconds for it."""
    image = _compile_graded_sample(rounds, 1, "-fsycl-device-only", "-fsycl-device-obj=spirv")
    ocloc: list[str | Path] = ["ocloc", "-spirv_input", "-file", image, "-device", "bmg-g21"]
    start_times = os.times()
    Command(ocloc, CURRENT_ICPX.env).run()
    # CPU time, which is independent of the load on this machine.
    return image.stat().st_size, sum(os.times()[2:4]) - sum(start_times[2:4])


def _build_sleeping_ocloc() -> Path:
    """Build the mock ocloc, which like the real one is a program and a shared library."""
    program, library = Path("tools/ocloc").resolve(), Path("tools/libocloc.so").resolve()
    program.parent.mkdir()
    link = ["icpx", "-no-intel-lib", "-nostdlib++"]
    Command(
        [*link, "-shared", compile_sample(CURRENT_ICPX, "sleeping_ocloc"), "-o", library],
        CURRENT_ICPX.env,
    ).run()
    Command([*link, library, f"-Wl,-rpath,{program.parent}", "-o", program], CURRENT_ICPX.env).run()
    # pruner sends no job to a node unless it finds the compiler that ocloc loads.
    shutil.copy(library, library.with_name("libigc.so.2"))
    return program


def _sum_job_seconds(jobs: list[Any], *tools: str) -> float:
    return float(sum(job["dur"] for job in jobs if job["name"] in tools)) / 1e6
