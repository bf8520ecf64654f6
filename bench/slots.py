"""Measure the scheduler's utilization of many slots, with a mock back end that only sleeps."""

import json
from pathlib import Path

from bench.gpu import PER_KERNEL
from bench.links import NO_CACHE, LinkCommands
from bench.timing import Measurements
from fixtures.objects import compile_sample
from fixtures.toolchains import CURRENT_ICPX

_SLOT_COUNT, _IMAGE_COUNT = 64, 2000


def measure_slots() -> Measurements:
    """64 slots, 2,000 images, a back end that sleeps for a second"""
    unit = compile_sample(CURRENT_ICPX, "bare", "-DNUMBER=0", f"-DKERNELS={_IMAGE_COUNT}", "-fsycl")
    back_end = Path("tools/llvm-spirv").resolve()
    back_end.parent.mkdir()
    # pruner validates each output, so the mock copies its input, which is the last argument.
    back_end.write_text('#!/bin/sh\nfor input; do :; done\ncp "$input" "$2"\nexec sleep 1\n')
    back_end.chmod(0o755)
    links = LinkCommands(CURRENT_ICPX, ["-shared", PER_KERNEL, f"-B{back_end.parent}"], [unit])
    seconds = links.make_pruner_link(
        NO_CACHE | {"PRUNER_JOBS": str(_SLOT_COUNT), "PRUNER_TRACE": "traces"}
    ).run()
    (trace,) = Path("traces").iterdir()
    jobs = [
        event
        for event in json.loads(trace.read_text())["traceEvents"]
        if (event["cat"], event["name"]) == ("job", back_end.name)
    ]
    span = (max(job["ts"] + job["dur"] for job in jobs) - min(job["ts"] for job in jobs)) / 1e6
    return {
        "the whole link": seconds,
        "from the first image to the last": span,
        "images (count)": len(jobs),
        # Each job counts as one busy second, so that process startup counts as idle time.
        "slots busy in that time (%)": 100 * len(jobs) / (_SLOT_COUNT * span),
    }
