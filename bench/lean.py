"""Lean links of a program that uses one in twenty of its library's kernels."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from bench.gpu import GPU_AOT, PARALLEL_STOCK, PER_KERNEL
from bench.links import PARALLEL, LinkCommands
from bench.timing import PRUNER, Measurements, measure_interleaved
from fixtures import corpus
from fixtures.objects import compile_numbered_samples
from fixtures.toolchains import CURRENT_ICPX
from pruner import api

LEAN = {"PRUNER_LEAN": "1"}
SECTIONS = ("-ffunction-sections", "-fdata-sections")


def build_program(target: str, unit_count: int) -> list[Path]:
    """Return the objects of a program for `target` with `unit_count` library units."""
    host_objects = corpus.build_corpus(CURRENT_ICPX, 1, 1, 0, target).objects
    flags = ("-fsycl", target, *SECTIONS)
    library_objects = compile_numbered_samples(CURRENT_ICPX, "routines", range(unit_count), *flags)
    return [*host_objects, *library_objects]


def measure_device_code(path: str) -> float:
    """Return the size of the device code in `path`, in KiB."""
    return sum(code.size for unit in api.scan([path]).units for code in unit.codes) / 1024


def _verify_lean_output() -> None:
    """Exit unless the files `stock` and `pruned` differ only in dead kernels and names."""
    argv = [PRUNER, "diff", "--lean", "stock", "pruned"]
    result = subprocess.run(argv, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"the lean output differs from stock's:\n{result.stdout}{result.stderr}")


def measure_lean() -> Measurements:
    """Intel GPU AOT, RDC, 120 kernels of which 6 are live; `pruner` is a lean link"""
    objects = build_program(GPU_AOT, 6)
    results: Measurements = {}
    for split, flags in (("per_kernel", [PER_KERNEL]), ("per_source", [])):
        links = LinkCommands(CURRENT_ICPX, [GPU_AOT, "-Xs", "-device pvc", *flags], objects)
        default_link = links.make_cached_link(None)
        commands = {
            PARALLEL_STOCK: links.make_stock_link(PARALLEL),
            "default link": replace(default_link, argv=[*default_link.argv[:-1], "default"]),
            "pruner": links.make_cached_link(None, LEAN),
        }
        cold_times = measure_interleaved(commands, rounds=3)
        _verify_lean_output()
        results |= {f"{split}, nothing cached: {name}": time for name, time in cold_times.items()}
        for name in ("stock", "pruned"):
            results[f"{split}: device code of {name} (KiB)"] = measure_device_code(name)
    warm_cache = links.populate_cache().rename("warm-default")
    commands = {
        "unchanged: host link alone": links.make_host_link(),
        "unchanged: default link": links.make_cached_link(warm_cache),
        "unchanged: pruner": links.make_cached_link(links.populate_cache(LEAN), LEAN),
    }
    return results | measure_interleaved(commands)
