"""Benchmark the device links of upstream clang, on OpenMP kernels for AMD and NVIDIA."""

import filecmp
import subprocess
import sys
from pathlib import Path

from bench.timing import (
    PRUNER,
    Command,
    Measurements,
    consume_stats,
    measure_interleaved,
    reset_directory,
)
from fixtures.objects import SOURCE_DIRECTORY, compile_fixture
from fixtures.toolchains import CLANG
from pruner.util import resources

_KERNEL_COUNT = 120
_TWO_DEVICES, _THIRD_DEVICE = "gfx90a,sm_90", "gfx942"


def _get_clang_argv(devices: str) -> list[str]:
    return [
        CLANG.get_tool_path("clang++"),
        *CLANG.get_openmp_flags(devices),
        "-O2",
        "-foffload-lto",
    ]


def _compile_program(
    devices: str, program: str = "first", value: int = 1, kernel_count: int = _KERNEL_COUNT
) -> list[str | Path]:
    """Compile `program` and return its link argv. `value` is a constant in the host code."""
    flags, main = _get_clang_argv(devices), f"{program}-{value}-{devices}.o"
    source = (SOURCE_DIRECTORY / "upstream/main.cpp").read_text().replace("VALUE", str(value))
    Path(f"{program}.cpp").write_text(source)
    subprocess.run([*flags, "-c", f"{program}.cpp", "-o", main], env=CLANG.env, check=True)
    kernels = compile_fixture([*flags, f"-DKERNELS={kernel_count}"], "upstream/many.cpp", CLANG.env)
    return [*flags, main, kernels]


def _make_pruner_link(link: list[str | Path], output: str, template: str | None) -> Command:
    """Return a link whose cache is reset to a copy of `template`, or empty, before each run."""
    cache = f"{output}.cache"

    settings = {"PRUNER_STRICT": "1", "PRUNER_CACHE_DIR": cache}
    return Command(
        [PRUNER, *link, "-o", output],
        CLANG.env | settings,
        lambda: reset_directory(cache, template),
    )


def _count_device_links(command: Command) -> int:
    """Return the number of device links in the last run of `command`, and reset the count."""
    return int(consume_stats(command.env["PRUNER_CACHE_DIR"])["back_end_jobs"])


def measure_upstream() -> Measurements:
    """120 OpenMP kernels for gfx90a and sm_90, with clang 21 and -foffload-lto"""
    parallel = f"--offload-jobs={resources.get_cpu_count()}"
    small = _compile_program(_TWO_DEVICES, kernel_count=2)
    results = measure_interleaved(
        {
            "two kernels, nothing cached: stock": Command(
                [*small, parallel, "-o", "stock"], CLANG.env
            ),
            "two kernels, nothing cached: pruner": _make_pruner_link(small, "small", None),
        }
    )
    first = _compile_program(_TWO_DEVICES)
    cold = _make_pruner_link(first, "cold", None)
    results |= measure_interleaved(
        {
            "nothing cached: stock": Command([*first, parallel, "-o", "stock"], CLANG.env),
            "nothing cached: pruner": cold,
        }
    )
    if not filecmp.cmp("stock", "cold", shallow=False):
        sys.exit("pruner's output differs from stock's")
    _count_device_links(cold)
    relinks = {
        "host code edited": _compile_program(_TWO_DEVICES, value=2),
        "second program": _compile_program(_TWO_DEVICES, "second"),
    }
    for case, link in relinks.items():
        warm = _make_pruner_link(link, "warm", "cold.cache")
        # Stock has no cache, so it repeats the work measured above.
        results[f"{case}: stock"] = results["nothing cached: stock"]
        results |= measure_interleaved({f"{case}: pruner": warm})
        results[f"{case}: device links run (count)"] = _count_device_links(warm)
    third = _make_pruner_link(
        _compile_program(f"{_TWO_DEVICES},{_THIRD_DEVICE}"), "third", "cold.cache"
    )
    results |= measure_interleaved(
        {
            f"{_THIRD_DEVICE} added: that one alone": _make_pruner_link(
                _compile_program(_THIRD_DEVICE), "alone", None
            ),
            f"{_THIRD_DEVICE} added: pruner": third,
        }
    )
    results[f"{_THIRD_DEVICE} added: device links run (count)"] = _count_device_links(third)
    return results
