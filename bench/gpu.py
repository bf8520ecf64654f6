"""Benchmark Intel GPU AOT links with real ocloc, under both offload drivers."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from bench.links import NEW_DRIVER, PARALLEL, LinkCommands, assert_same_kernels
from bench.timing import Measurements, measure_interleaved
from fixtures import corpus
from fixtures.objects import compile_sample
from fixtures.toolchains import CURRENT_ICPX

GPU_AOT = "-fsycl-targets=spir64_gen"
PER_KERNEL = "-fsycl-device-code-split=per_kernel"
DEVICES = ("pvc", "bmg-g21", "lnl-m", "acm-g10")
PARALLEL_STOCK = "stock with parallel link jobs"

_TEN_KERNELS = "-DKERNELS=10"


def build_small_image_corpus(*flags: str) -> corpus.Corpus:
    """Return a corpus of 120 kernels in 12 objects."""
    return corpus.build_corpus(CURRENT_ICPX, 1, 1, 12, GPU_AOT, _TEN_KERNELS, *flags)


def _create_link_commands(
    device_count: int, inputs: list[Path], *flags: str, ocloc_options: str = ""
) -> LinkCommands:
    options = f"-device {','.join(DEVICES[:device_count])} {ocloc_options}".strip()
    return LinkCommands(CURRENT_ICPX, [GPU_AOT, "-Xs", options, *flags], inputs)


def _measure_cold_link(name: str, links: LinkCommands) -> Measurements:
    results = measure_interleaved(
        {PARALLEL_STOCK: links.make_stock_link(PARALLEL), "pruner": links.make_cached_link(None)}
    )
    assert_same_kernels()
    return {f"{name}: {label}": seconds for label, seconds in results.items()}


def measure_gpu_small() -> Measurements:
    """Intel GPU AOT, RDC, 120 small images"""
    objects = build_small_image_corpus().objects
    links = _create_link_commands(1, objects, PER_KERNEL)
    os.mkdir("ocloc-cache")
    # ocloc's cache needs both the option and the variables.
    variables = {"NEO_CACHE_PERSISTENT": "1", "NEO_CACHE_DIR": os.path.abspath("ocloc-cache")}
    stock = _create_link_commands(
        1, objects, PER_KERNEL, ocloc_options="-allow_caching"
    ).make_stock_link(PARALLEL)
    cached_stock = replace(stock, env=CURRENT_ICPX.env | variables)
    cached_stock.run()
    if not os.listdir("ocloc-cache"):
        sys.exit("ocloc wrote nothing to its own cache, so stock's time would not be a warm one")
    results = measure_interleaved(
        {
            "unchanged: parallel stock, ocloc's own cache warm": cached_stock,
            "unchanged: pruner": links.make_cached_link(links.populate_cache()),
        }
    )
    return results | _measure_cold_link("nothing cached", links)


def measure_gpu_large() -> Measurements:
    """Intel GPU AOT, RDC, one image of 120 kernels"""
    unit = compile_sample(CURRENT_ICPX, "kernels", "-DNUMBER=1", "-DKERNELS=120", "-fsycl", GPU_AOT)
    objects = [*corpus.build_corpus(CURRENT_ICPX, 1, 1, 0, GPU_AOT).objects, unit]
    one_device, two_devices, three_devices, four_devices = (
        _create_link_commands(count, objects) for count in (1, 2, 3, 4)
    )
    results = measure_interleaved(
        {
            "a third device: one device, nothing cached": one_device.make_cached_link(None),
            "a third device: pruner": three_devices.make_cached_link(two_devices.populate_cache()),
        }
    )
    return results | _measure_cold_link("four devices", four_devices)


def measure_gpu_new_driver() -> Measurements:
    """Intel GPU AOT, --offload-new-driver, 120 small images"""
    units = build_small_image_corpus(NEW_DRIVER)
    links = _create_link_commands(1, units.objects, PER_KERNEL, NEW_DRIVER)
    warm = links.populate_cache()
    flags = ("-DNUMBER=1", "-DEDIT=1", "-fsycl", GPU_AOT, _TEN_KERNELS, NEW_DRIVER)
    edited = links.replace_input(
        units.kernel_objects[1], compile_sample(CURRENT_ICPX, "kernels", *flags)
    )
    results = measure_interleaved(
        {
            "host link alone": links.make_host_link(),
            "nothing changed": links.make_cached_link(warm),
            "one kernel changed": edited.make_cached_link(warm),
            "stock": links.make_stock_link(),
            "pruner": links.make_cached_link(None),
        }
    )
    # The edited link is the fastest, so it ran last and overwrote the output.
    links.make_cached_link(warm).run()
    assert_same_kernels()
    return results
