"""Benchmark typical edits, several programs on one library, and concurrent links.

The baseline is the fastest stock configuration: parallel link jobs and ocloc's own cache.
"""

import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.gpu import GPU_AOT, PER_KERNEL
from bench.links import PARALLEL, LinkCommands, assert_same_kernels
from bench.timing import Command, Measurements, measure_interleaved, reset_directory
from fixtures import corpus
from fixtures.objects import compile_numbered_samples, compile_sample
from fixtures.toolchains import CURRENT_ICPX

BASELINE = "parallel stock with ocloc's cache"
_FLAGS = ("-fsycl", GPU_AOT, "-DKERNELS=10")
_ROUNDS = 3


def _create_link_commands(inputs: Sequence[str | Path], ocloc_options: str = "") -> LinkCommands:
    return LinkCommands(
        CURRENT_ICPX,
        [GPU_AOT, PER_KERNEL, "-Xs", f"-device bmg-g21 {ocloc_options}".strip()],
        inputs,
    )


def _make_baseline_link(inputs: Sequence[str | Path], template: Path | None) -> Command:
    """Return the baseline link. Each run starts from a copy of the ocloc cache `template`."""
    cache_directory = Path("ocloc-cache").absolute()

    def reset_cache() -> None:
        reset_directory(cache_directory, template)
        cache_directory.mkdir(exist_ok=True)

    # ocloc's cache needs both the option and the variables.
    env = CURRENT_ICPX.env | {"NEO_CACHE_PERSISTENT": "1", "NEO_CACHE_DIR": str(cache_directory)}
    return replace(
        _create_link_commands(inputs, "-allow_caching").make_stock_link(PARALLEL),
        env=env,
        prepare=reset_cache,
    )


def measure_edits() -> Measurements:
    """Intel GPU AOT, RDC, per_kernel, 12 files of 10 kernels, after an edit"""
    host = corpus.build_corpus(CURRENT_ICPX, 1, 1, 0, GPU_AOT).objects
    *units, extra = compile_numbered_samples(CURRENT_ICPX, "kernels", range(1, 14), *_FLAGS)
    typed, new_types = compile_numbered_samples(CURRENT_ICPX, "typed", (1, 2), "-fsycl", GPU_AOT)
    edited = compile_sample(CURRENT_ICPX, "kernels", "-DNUMBER=1", "-DEDIT=1", *_FLAGS)
    _make_baseline_link([*host, *units, typed], None).run()
    ocloc_cache = Path("ocloc-cache").rename("ocloc-warm")
    pruner_cache = _create_link_commands([*host, *units, typed]).populate_cache()
    results: Measurements = {}
    for case, objects in {
        "unchanged": [*units, typed],
        "a kernel's body": [edited, *units[1:], typed],
        "a file removed": [*units[1:], typed],
        "a file added": [*units, extra, typed],
        "a kernel with new types": [new_types, *units, typed],
    }.items():
        links = _create_link_commands([*host, *objects])
        commands = {
            BASELINE: _make_baseline_link([*host, *objects], ocloc_cache),
            "pruner": links.make_cached_link(pruner_cache),
        }
        results |= {
            f"{case}: {name}": seconds
            for name, seconds in measure_interleaved(commands, _ROUNDS).items()
        }
        # ocloc's cache is not known to give the bytes of a fresh compile.
        links.make_stock_link(PARALLEL).run()
        assert_same_kernels()
    return results


def _combine_commands(commands: Sequence[Command], is_concurrent: bool) -> Command:
    lines = [
        shlex.join([*map(str, command.argv[:-1]), f"{command.argv[-1]}{index or ''}"])
        for index, command in enumerate(commands)
    ]
    if is_concurrent:
        lines = [f"{line} & pid{index}=$!" for index, line in enumerate(lines)]
        lines += [f"wait $pid{index}" for index in range(len(commands))]
    return replace(commands[0], argv=["sh", "-ec", "\n".join(lines)])


def measure_programs() -> Measurements:
    """Four programs on one static library of 80 kernels, with nothing cached"""
    host = corpus.build_corpus(CURRENT_ICPX, 1, 1, 0, GPU_AOT).objects
    units = compile_numbered_samples(CURRENT_ICPX, "kernels", range(1, 13), *_FLAGS)
    subprocess.run(["ar", "qcs", "libk.a", *units[:8]], check=True)
    library = ["-Wl,--whole-archive", "libk.a", "-Wl,--no-whole-archive"]
    inputs: list[list[str | Path]] = [[*host, unit, *library] for unit in units[8:]]
    stock = [_make_baseline_link(objects, None) for objects in inputs]
    pruned = [_create_link_commands(objects).make_cached_link(None) for objects in inputs]
    commands = {
        f"{order}: {name}": _combine_commands(links, order == "at once")
        for order in ("one after the other", "at once")
        for name, links in ((BASELINE, stock), ("pruner", pruned))
    }
    results = measure_interleaved(commands, _ROUNDS)
    _create_link_commands(inputs[0]).make_stock_link(PARALLEL).run()
    assert_same_kernels()
    return results
