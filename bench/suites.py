"""The benchmark suites. Each returns labeled measurements, in seconds unless noted."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bench.cluster import measure_cluster, measure_cluster_simulated
from bench.compiles import measure_compile_edits, measure_full_build
from bench.edits import measure_edits, measure_programs
from bench.gpu import measure_gpu_large, measure_gpu_new_driver, measure_gpu_small
from bench.lean import measure_lean
from bench.links import NEW_DRIVER, NO_RDC, PARALLEL, LinkCommands, assert_same_kernels
from bench.packages import measure_packages
from bench.slots import measure_slots
from bench.sweep import measure_commands, measure_shapes
from bench.timing import PRUNER, Command, Measurements, consume_stats, measure_interleaved
from bench.upstream import measure_upstream
from fixtures import corpus, toolchains
from fixtures.objects import SOURCE_DIRECTORY, compile_sample
from fixtures.toolchains import CURRENT_ICPX, OLDER_ICPX, get_tool_path

CPU_AOT = "-fsycl-targets=spir64_x86_64"


def _build_large_corpus(*flags: str) -> corpus.Corpus:
    return corpus.build_corpus(CURRENT_ICPX, 970, 10, 20, *flags)


def _build_medium_corpus(*flags: str) -> corpus.Corpus:
    return corpus.build_corpus(CURRENT_ICPX, 291, 3, 6, *flags)


def _compare_with_stock(links: LinkCommands, units: corpus.Corpus) -> Measurements:
    results = measure_interleaved(
        {
            "stock with parallel link jobs": links.make_stock_link(PARALLEL),
            "hand-filtered": links.make_hand_filtered_link(units.kernel_objects),
            "pruner": links.make_pruner_link(),
        }
    )
    assert_same_kernels()
    return results


def measure_cold() -> Measurements:
    """300 objects, -fno-sycl-rdc, nothing cached"""
    units = _build_medium_corpus(NO_RDC)
    links = LinkCommands(CURRENT_ICPX, [NO_RDC], units.objects)
    results = measure_interleaved(
        {
            "stock RDC": LinkCommands(
                CURRENT_ICPX, [], _build_medium_corpus().objects
            ).make_stock_link("-Wl,-o,rdc"),
            "--offload-new-driver": LinkCommands(
                CURRENT_ICPX, [NEW_DRIVER], _build_medium_corpus(NEW_DRIVER).objects
            ).make_stock_link("-Wl,-o,new"),
            "stock": links.make_stock_link(),
            "hand-filtered": links.make_hand_filtered_link(units.kernel_objects),
            "host link alone": links.make_host_link(),
            "pruner": links.make_pruner_link(),
        }
    )
    assert_same_kernels()
    return results


def measure_relink() -> Measurements:
    """1,000 objects, -fno-sycl-rdc, with the cache"""
    units = _build_large_corpus(NO_RDC)
    links = LinkCommands(CURRENT_ICPX, [NO_RDC], units.objects)
    remote_env = {"PRUNER_SHARED": "shared"}
    warm = links.populate_cache(remote_env)
    host_edit = links.replace_input(
        units.host_objects[1], compile_sample(CURRENT_ICPX, "plain", "-DNUMBER=-1")
    )
    edited = compile_sample(CURRENT_ICPX, "kernels", "-DNUMBER=1", "-DEDIT=1", "-fsycl", NO_RDC)
    results = measure_interleaved(
        {
            "host link alone": links.make_host_link(),
            "nothing changed": links.make_cached_link(warm),
            "one host object changed": host_edit.make_cached_link(warm),
            "one kernel unit changed": links.replace_input(
                units.kernel_objects[1], edited
            ).make_cached_link(warm),
            "no cache": links.make_pruner_link(),
            "empty cache": links.make_cached_link(None),
            "fresh checkout, remote cache warm": links.make_cached_link(None, remote_env),
        }
    )
    return results | {"device jobs in the fresh checkout (count)": consume_stats()["jobs"]}


def measure_new_driver() -> Measurements:
    """1,000 objects, --offload-new-driver"""
    units = _build_large_corpus(NEW_DRIVER)
    links = LinkCommands(CURRENT_ICPX, [NEW_DRIVER], units.objects)
    warm = links.populate_cache()
    host_edit = links.replace_input(
        units.host_objects[1], compile_sample(CURRENT_ICPX, "plain", "-DNUMBER=-1")
    )
    results = measure_interleaved(
        {
            "host link alone": links.make_host_link(),
            "nothing changed": links.make_cached_link(warm),
            "one host object changed": host_edit.make_cached_link(warm),
            "stock": links.make_stock_link(),
            "pruner": links.make_cached_link(None),
        }
    )
    assert_same_kernels()
    return results


def measure_sources() -> Measurements:
    """A link that compiles its five sources, nothing cached"""
    names = ("main", "queue", "basic", "groups", "library")
    links = LinkCommands(
        CURRENT_ICPX, ["-O2"], [SOURCE_DIRECTORY / f"sample/{name}.cpp" for name in names]
    )
    results = measure_interleaved(
        {"stock": links.make_stock_link(PARALLEL), "pruner": links.make_cached_link(None)}
    )
    assert_same_kernels()
    return results


def measure_wrapper() -> Measurements:
    """1,000 objects, -fno-sycl-rdc, unchanged, behind a wrapper"""
    links = LinkCommands(CURRENT_ICPX, [NO_RDC], _build_large_corpus(NO_RDC).objects)
    direct = links.make_cached_link(links.populate_cache())
    wrapped = Command([PRUNER, "env", *direct.argv[1:]], direct.env)
    return measure_interleaved({"pruner": direct, "pruner env": wrapped})


def measure_small() -> Measurements:
    """Two objects, one with kernels"""
    objects = [
        compile_sample(CURRENT_ICPX, "plain", "-DNUMBER=0"),
        compile_sample(CURRENT_ICPX, "library", "-fsycl", NO_RDC),
    ]
    links = LinkCommands(CURRENT_ICPX, [NO_RDC, "-shared"], objects)
    results = measure_interleaved(
        {"stock": links.make_stock_link(), "pruner": links.make_pruner_link()}
    )
    assert_same_kernels()
    return results


def measure_overhead() -> Measurements:
    """A command that is passed through"""
    compile_args = ["-O2", "-c", "a.cpp", "-o", "a.o"]
    # A no-op compiler with the directory layout of a real one.
    Path("bin/compiler").mkdir(parents=True)
    for name in ("bin/icpx", "bin/compiler/clang"):
        shutil.copy("/bin/true", name)
    subprocess.run([PRUNER, "shims", "shims"], check=True, capture_output=True)
    base_env = {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"}
    shim_env = {"PATH": f"{Path('shims').resolve()}:{base_env['PATH']}"}
    commands = {
        "python -c pass": Command([sys.executable, "-c", "pass"], base_env),
        "the command alone": Command(["icpx", *compile_args], base_env),
        "by a shim": Command(["icpx", *compile_args], shim_env),
        "pruner": Command([PRUNER, "icpx", *compile_args], base_env),
    }
    return measure_interleaved(commands, rounds=101)


def measure_scale() -> Measurements:
    """Ten times the objects"""
    units = _build_large_corpus(NO_RDC)
    repeatable = units.host_objects[1:] + units.kernel_free_objects[1:]
    results: Measurements = {}
    for count in (1000, 3000, 10000):
        copies = [
            Path(shutil.copy(repeatable[n % len(repeatable)], f"copy{n}.o"))
            for n in range(count - len(units.objects))
        ]
        links = LinkCommands(CURRENT_ICPX, [NO_RDC], units.objects + copies)
        commands = {
            f"host link alone, {count:,}": links.make_host_link(),
            f"pruner, {count:,}": links.make_pruner_link(),
        }
        results |= measure_interleaved(commands, rounds=3)
    script = (
        "import resource, pruner.cli; assert pruner.cli.main() == 0;"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    command = links.make_pruner_link()
    kib = subprocess.check_output(
        [sys.executable, "-c", script, *command.argv[1:]], env=command.env
    )
    return results | {"pruner's own peak memory at 10,000 (MB)": int(kib) * 1024 / 1e6}


def measure_rdc() -> Measurements:
    """1,000 objects, RDC, nothing cached"""
    units = _build_large_corpus()
    return _compare_with_stock(LinkCommands(CURRENT_ICPX, [], units.objects), units)


def measure_archives() -> Measurements:
    """1,000 objects in ten archives, nothing cached"""
    results: Measurements = {}
    for mode, flags in (("-fno-sycl-rdc", [NO_RDC]), ("RDC", [])):
        objects = _build_large_corpus(*flags).objects
        names = [f"lib{number}{len(flags)}.a" for number in range(10)]
        for number, name in enumerate(names):
            subprocess.run([get_tool_path("ar"), "rcs", name, *objects[number::10]], check=True)
        links = LinkCommands(
            CURRENT_ICPX, flags, ["-Wl,--whole-archive", *names, "-Wl,--no-whole-archive"]
        )
        commands = {
            "stock with parallel link jobs": links.make_stock_link(PARALLEL),
            "pruner": links.make_pruner_link(),
        }
        results |= {
            f"{mode}: {name}": seconds for name, seconds in measure_interleaved(commands).items()
        }
        assert_same_kernels()
    return results


def measure_aot() -> Measurements:
    """CPU AOT, -fno-sycl-rdc link, 6 kernel and 60 host objects, nothing cached"""
    units = corpus.build_corpus(CURRENT_ICPX, 59, 1, 6, CPU_AOT)
    return _compare_with_stock(LinkCommands(CURRENT_ICPX, [NO_RDC, CPU_AOT], units.objects), units)


def measure_aot_edit() -> Measurements:
    """RDC, CPU AOT, per_kernel, 200 kernels, one changed"""
    flags = [CPU_AOT, "-fsycl-device-code-split=per_kernel"]
    units = corpus.build_corpus(CURRENT_ICPX, 1, 1, 20, CPU_AOT, "-DKERNELS=10")
    links = LinkCommands(CURRENT_ICPX, flags, units.objects)
    warm = links.populate_cache()
    edited = compile_sample(
        CURRENT_ICPX, "kernels", "-DNUMBER=1", "-DEDIT=1", "-fsycl", CPU_AOT, "-DKERNELS=10"
    )
    links = links.replace_input(units.kernel_objects[1], edited)
    results = measure_interleaved(
        {
            "stock with parallel link jobs": links.make_stock_link(PARALLEL),
            "pruner": links.make_cached_link(warm),
        }
    )
    assert_same_kernels()
    return results


def measure_nvidia() -> Measurements:
    """NVIDIA sm_86, icpx 2024.2.1, -fno-sycl-rdc, 2 kernel and 12 host objects, nothing cached"""
    flags = [NO_RDC, *toolchains.get_nvidia_flags()]
    units = corpus.build_corpus(OLDER_ICPX, 11, 1, 2, *flags)
    return _compare_with_stock(LinkCommands(OLDER_ICPX, flags, units.objects), units)


def measure_audit() -> Measurements:
    """Auditing 1,000 objects"""
    objects = _build_large_corpus(NO_RDC).objects
    bundler = CURRENT_ICPX.get_tool_path("clang-offload-bundler")
    script = f'for f; do "{bundler}" -type=o -input="$f" -list; done'
    return measure_interleaved(
        {
            "clang-offload-bundler -list on each": Command(["sh", "-ec", script, "sh", *objects]),
            "pruner audit": Command([PRUNER, "audit", *objects]),
            "pruner check": Command([PRUNER, "check", *objects]),
            "pruner filter": Command([PRUNER, "filter", *objects]),
        }
    )


SUITES: dict[str, Callable[[], Measurements]] = {
    suite.__name__.removeprefix("measure_"): suite
    for suite in (
        measure_compile_edits,
        measure_full_build,
        measure_cold,
        measure_relink,
        measure_small,
        measure_overhead,
        measure_scale,
        measure_rdc,
        measure_archives,
        measure_aot_edit,
        measure_gpu_small,
        measure_gpu_large,
        measure_edits,
        measure_programs,
        measure_lean,
        measure_new_driver,
        measure_gpu_new_driver,
        measure_sources,
        measure_wrapper,
        measure_slots,
        measure_audit,
        measure_aot,
        measure_nvidia,
        measure_upstream,
        measure_cluster,
        measure_cluster_simulated,
        measure_shapes,
        measure_commands,
        measure_packages,
    )
}
