"""Builds one small program in each of clang's offload languages."""

import filecmp
import shutil
from typing import NamedTuple

from fixtures.objects import compile_fixture
from fixtures.toolchains import CLANG

LEGACY_DRIVER, NEW_DRIVER = "--no-offload-new-driver", "--offload-new-driver"


class Language(NamedTuple):
    flags: list[str]
    """The flags for both compiling and linking."""
    compile_flags: list[str]
    link_flags: list[str]
    driver: str = CLANG.get_tool_path("clang++")

    def compile_unit(self, build_directory, name, *flags, out=None):
        """Compile the fixture `name` into `build_directory`, and return the object's name."""
        argv = [self.driver, "-O2", "-fPIC", *self.flags, *self.compile_flags, *flags]
        shutil.copy(
            compile_fixture(argv, f"upstream/{name}.cpp", CLANG.env),
            build_directory / (out or f"{name}.o"),
        )
        return out or f"{name}.o"

    def compile_units(self, build_directory, value=7, factor=2):
        """Compile a program that prints `value` times `factor`. Only `factor` is in device code."""
        return [
            self.compile_unit(build_directory, "main", f"-DVALUE={value}"),
            self.compile_unit(build_directory, "kernel"),
            self.compile_unit(build_directory, "function", f"-DFACTOR={factor}"),
        ]

    def make_link_command(self, *inputs):
        return [self.driver, "-O2", *self.flags, *inputs, *self.link_flags]


def make_openmp(*flags, devices="gfx90a,sm_90"):
    return Language([*CLANG.get_openmp_flags(devices), *flags], [], [])


def make_openmp_with_host_target():
    targets = ["-fopenmp-targets=amdgcn-amd-amdhsa,x86_64-pc-linux-gnu"]
    device = ["-Xopenmp-target=amdgcn-amd-amdhsa", "-march=gfx90a"]
    return Language([*CLANG.get_common_flags(), "-fopenmp", *targets, *device], [], [])


def make_cuda(*flags):
    flags = [*CLANG.get_cuda_flags("sm_80,sm_90"), *flags]
    return Language(flags, ["-nogpuinc", "-x", "cuda"], ["--offload-link", "-lcudart"])


def make_hip(*flags):
    # The legacy driver reads only the first architecture of a list.
    flags = [*CLANG.get_hip_flags("gfx90a"), "--offload-arch=gfx942", *flags]
    return Language(flags, ["-nogpuinc", "-x", "hip"], ["--hip-link"])


def link_and_compare_with_stock(build_directory, link, **options):
    """Assert that pruner's output equals stock's. Return the counts of device links and hits."""
    stock = build_directory.run(*link, "-o", "stock", **options)
    pruned = build_directory.run_pruner(*link, "-o", "pruned", **options)
    assert filecmp.cmp(build_directory / "stock", build_directory / "pruned", shallow=False)
    assert (pruned.stdout, pruned.stderr) == (stock.stdout, stock.stderr)
    return consume_device_link_counts(build_directory)


def consume_device_link_counts(build_directory):
    """Assert that one link ran without a fallback. Return its counts of device links and hits."""
    stats = build_directory.consume_stats()
    assert stats["links"] == 1 and not stats["fallbacks"]
    assert not list(build_directory.temporary_directory.glob("pruner-*"))
    return stats["back_end_jobs"], stats["hits"]
