"""Build sample programs with and without pruner, run them, and print the comparison."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import compiles, lean
from bench.gpu import PER_KERNEL
from bench.links import PARALLEL, LinkCommands
from bench.timing import PRUNER, Command, Measurements, measure_interleaved
from fixtures import corpus
from fixtures.toolchains import CURRENT_ICPX


def show_edit() -> None:
    print("Building a program three ways with icpx 2025.3.2, to warm the caches ...", flush=True)
    builds = [
        compiles.Build(name, []) for name in (compiles.STOCK, compiles.DEFAULT, compiles.FAST)
    ]
    program = compiles.EditedProgram(builds, [compiles.KERNEL_SOURCE])
    seconds = program.measure_edit(
        compiles.KERNEL_SOURCE, rounds=1, runs_program=True, checks_fast_path=False
    )
    print("\nFrom an edit in a kernel's body to the program's exit (compile, link and run):")
    print_times(seconds)
    print("The objects are byte-identical.")
    compare_outputs(*(build.directory / "app" for build in builds))


def show_default_link() -> None:
    print("\nCompiling 200 objects, 4 with kernels, with icpx 2025.3.2 ...", flush=True)
    units = corpus.build_corpus(CURRENT_ICPX, 194, 2, 4, "-fno-sycl-rdc")
    links = LinkCommands(CURRENT_ICPX, ["-fno-sycl-rdc"], units.objects)
    commands = {
        "icpx": links.make_stock_link(),
        "pruner icpx": links.make_pruner_link(),
        "pruner icpx, cached": links.make_cached_link(links.populate_cache()),
    }
    compare_links(commands)


def show_lean_link() -> None:
    print("\nCompiling a library of 20 kernels, of which the program uses one ...", flush=True)
    target = "-fsycl-targets=spir64_x86_64"
    links = LinkCommands(CURRENT_ICPX, [target, PER_KERNEL], lean.build_program(target, 1))
    compare_links(
        {
            "icpx": links.make_stock_link(PARALLEL),
            "pruner icpx, lean": links.make_cached_link(None, lean.LEAN),
        },
        "--lean",
    )


def print_times(seconds: Measurements) -> None:
    """Print each time in `seconds`, and its speedup over the first."""
    baseline_seconds = next(iter(seconds.values()))
    print()
    for name, elapsed in seconds.items():
        print(f"{name:24} {elapsed:6.2f} s {baseline_seconds / elapsed:6.1f}x")
    print(flush=True)


def compare_links(commands: dict[str, Command], *diff_options: str) -> None:
    print_times(measure_interleaved(commands, rounds=1))
    subprocess.run([PRUNER, "diff", *diff_options, "stock", "pruned"], check=True)
    compare_outputs(Path("stock").resolve(), Path("pruned").resolve())


def compare_outputs(*programs: Path) -> None:
    stock, *others = (
        subprocess.check_output([path], env=CURRENT_ICPX.env, text=True) for path in programs
    )
    if set(others) != {stock} or "threw" in stock:
        sys.exit("The programs do not print the same results")
    print(f"The programs ran on the CPU device and printed the same {stock.count('\n')} lines")


for show_comparison in (show_edit, show_default_link, show_lean_link):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        show_comparison()
