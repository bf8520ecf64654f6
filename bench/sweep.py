"""Benchmark link shapes that pruner was not tuned for, and the other commands at three sizes."""

import shutil
import subprocess
from pathlib import Path

from bench.links import NO_RDC, PARALLEL, LinkCommands, assert_same_kernels
from bench.timing import PRUNER, Command, Measurements, measure_interleaved
from fixtures import corpus
from fixtures.objects import compile_numbered_samples, compile_sample
from fixtures.toolchains import CURRENT_ICPX, get_tool_path


def measure_shapes() -> Measurements:
    """Other shapes, each with an empty cache"""
    small = corpus.build_corpus(CURRENT_ICPX, 1, 1, 1)
    debug = corpus.build_corpus(CURRENT_ICPX, 20, 1, 4, "-g")
    huge = compile_sample(CURRENT_ICPX, "kernels", "-DNUMBER=1", "-DKERNELS=250", "-fsycl")
    inputs: dict[str, list[str | Path]] = {
        "two objects": [
            "-shared",
            small.host_objects[0],
            compile_sample(CURRENT_ICPX, "basic", "-fsycl"),
        ],
        "500 kernel units": [
            "-shared",
            *compile_numbered_samples(CURRENT_ICPX, "bare", range(500), "-fsycl"),
        ],
        "one unit of 250 kernels": [
            "-fsycl-device-code-split=per_kernel",
            *small.host_only_objects,
            huge,
        ],
        "-g": ["-g", *debug.objects],
        "a 500 MB archive": [*small.host_only_objects, _create_large_archive(small.kernel_objects)],
    }
    results: Measurements = {}
    for shape, args in inputs.items():
        for mode, flags in (("-fno-sycl-rdc", [NO_RDC]), ("RDC", [])):
            links = LinkCommands(CURRENT_ICPX, flags, args)
            commands = {
                "stock": links.make_stock_link(PARALLEL),
                "pruner": links.make_cached_link(None),
            }
            for name, seconds in measure_interleaved(commands, rounds=3).items():
                results[f"{shape}, {mode}: {name}"] = seconds
            if shape != "-g":  # With debug info, two stock links may differ too.
                assert_same_kernels()
    return results


def measure_commands() -> Measurements:
    """The other commands on 2, 1,000 and 10,000 objects, and on a 250 MB library"""
    units = corpus.build_corpus(CURRENT_ICPX, 970, 10, 20, NO_RDC)
    results: Measurements = {}
    for count in (2, 1000, 10000):
        directory = Path(f"objects{count}")
        directory.mkdir()
        objects = [units.kernel_objects[0], *units.objects * 10][:count]
        paths = [shutil.copy(path, directory / f"{n}.o") for n, path in enumerate(objects)]
        args_by_command: dict[str, list[str | Path]] = {
            "audit": [directory],
            "check": [directory],
            "filter": [directory],
            "diff": [directory, directory],
            "explain": ["icpx", "-fsycl", NO_RDC, *paths],
        }
        env = CURRENT_ICPX.env | {"PRUNER_CACHE": "0"}
        commands = {
            f"{n}, {count:,}": Command([PRUNER, n, *args], env)
            for n, args in args_by_command.items()
        }
        results |= measure_interleaved(commands, rounds=3)
    library = _link_large_library()
    commands = {f"{name}, 250 MB": Command([PRUNER, name, library]) for name in ("audit", "check")}
    return (
        results
        | measure_interleaved(commands, rounds=3)
        | {"audit's heap, 250 MB (MB)": _find_min_heap_size(library)}
    )


def _create_large_archive(kernels: list[Path]) -> str:
    Path("padding").write_bytes(bytes(500_000))
    objcopy_args = [
        get_tool_path("objcopy"),
        "--add-section",
        ".padding=padding",
        str(compile_sample(CURRENT_ICPX, "plain")),
    ]
    subprocess.run([*objcopy_args, "padded.o"], check=True)
    subprocess.run(
        [get_tool_path("ar"), "qcs", "large.a", *["padded.o"] * 1000, *kernels], check=True
    )
    return "large.a"


def _link_large_library() -> str:
    """Link many copies of one wrapper object with lld into a stripped 250 MB library."""
    unit = compile_sample(CURRENT_ICPX, "kernels", "-DNUMBER=1", "-DKERNELS=250", "-fsycl")
    link: list[str | Path] = ["icpx", "-fsycl", "-fsycl-link", "-fPIC", unit, "-o", "device.o"]
    subprocess.run(link, env=CURRENT_ICPX.env, check=True)
    copies = ["device.o"] * (250 * 10**6 // Path("device.o").stat().st_size * 5 // 4)
    subprocess.run(
        [CURRENT_ICPX.get_tool_path("ld.lld"), "-shared", "-s", *copies, "-o", "large.so"],
        check=True,
    )
    print(f"large.so is {Path('large.so').stat().st_size / 1e9:.2f} GB")
    return "large.so"


def _find_min_heap_size(library: str) -> float:
    """Return the lowest RLIMIT_DATA in MB, in steps of 50, at which auditing `library` succeeds."""
    for megabytes in range(50, 2000, 50):
        argv = ["prlimit", f"--data={megabytes * 10**6}", PRUNER, "audit", library]
        if subprocess.run(argv, capture_output=True).returncode == 0:
            break
    return megabytes
