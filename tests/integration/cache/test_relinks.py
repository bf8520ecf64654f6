"""A relink reruns only the jobs whose inputs changed, and uses no stale result."""

import os
import shutil
import time
from pathlib import Path

import pytest

from fixtures.objects import SOURCE_DIRECTORY
from tests.support.build_directory import CPU_AOT, NO_RDC

CACHE_DISABLED = {"PRUNER_CACHE": "0"}


def get_cache_status(build_directory, *args, **options):
    report = build_directory.read_json_report(
        "explain", "icpx", "-fsycl", *args, "-o", "pruned", **options
    )
    return {batch["name"]: batch["cache"] for batch in report["batches"]}


def assert_same_as_uncached(build_directory, *args, **options):
    build_directory.link_with_pruner(
        *args, out="uncached", env=CACHE_DISABLED | options.get("env", {})
    )
    assert (build_directory / "pruned").read_bytes() == (build_directory / "uncached").read_bytes()


def test_unchanged_link_runs_only_the_linker(each_build_directory):
    build_directory = each_build_directory
    args = [
        NO_RDC,
        *build_directory.compile_program(),
        build_directory.compile_sycl_object("library"),
    ]
    build_directory.link_with_pruner(*args)
    script = (
        "import sys, pruner.cli\n"
        "starts = ('os.posix_spawn', 'subprocess.Popen', 'os.fork')\n"
        "sys.addaudithook(lambda event, args: event in starts and print(event, args[:1]))\n"
        "sys.exit(pruner.cli.main())"
    )
    build_directory.compile_host_object("plain", "-DNUMBER=7")
    (spawn_event,) = build_directory.run(
        "python", "-c", script, "icpx", "-fsycl", *args, "-o", "pruned"
    ).stdout.splitlines()
    assert "-ld" in spawn_event and "plain: 7" in build_directory.run_and_compare_with_lean()
    assert_same_as_uncached(build_directory, *args)


def test_changed_unit_with_same_size_and_mtime_is_rebuilt(build_directory):
    units = [
        *build_directory.compile_program(),
        build_directory.compile_sycl_object("kernels", "-DNUMBER=1", "-DEDIT=1"),
    ]
    size = (build_directory / "kernels.o").stat().st_size + 100

    def reset_size_and_mtime():
        os.truncate(build_directory / "kernels.o", size)
        os.utime(build_directory / "kernels.o", (1e9, 1e9))

    reset_size_and_mtime()
    build_directory.link_with_pruner(NO_RDC, *units)
    before = build_directory.run_and_compare_with_lean()
    build_directory.consume_stats()
    build_directory.compile_sycl_object("kernels", "-DNUMBER=1", "-DEDIT=2")
    reset_size_and_mtime()
    assert get_cache_status(build_directory, NO_RDC, *units) == {
        "basic.o": "hit",
        "kernels.o": "miss: inputs changed",
    }
    build_directory.link_with_pruner(NO_RDC, *units)
    assert (
        build_directory.consume_stats()["back_end_jobs"] == 1
        and build_directory.run_and_compare_with_lean() != before
    )
    assert_same_as_uncached(build_directory, NO_RDC, *units)


def test_rdc_aot_rebuilds_only_the_changed_image(build_directory):
    args = [
        CPU_AOT,
        "-fsycl-device-code-split=per_kernel",
        *build_directory.compile_program(CPU_AOT),
        "bare1.o",
    ]
    counts = []
    for edit in (1, 2):
        build_directory.compile_minimal_kernel(1, CPU_AOT, f"-DEDIT={edit}", kernels=2)
        build_directory.link_with_pruner(*args)
        counts.append(build_directory.consume_stats()["back_end_jobs"])
    assert counts == [5, 1]
    build_directory.assert_same_as_stock(*args)


def test_second_checkout_hits_cache(build_directory):
    units = build_directory.compile_program()
    build_directory.link_with_pruner(
        NO_RDC, *(build_directory / unit for unit in units), out=build_directory / "pruned"
    )
    build_directory.consume_stats()
    checkout = shutil.copytree(build_directory.path, build_directory.root / "elsewhere")
    entry_count = len(list(build_directory.cache_directory.glob("*/*")))
    build_directory.link_with_pruner(
        NO_RDC, *(checkout / unit for unit in units), out=checkout / "pruned", cwd=checkout
    )
    assert (
        build_directory.consume_stats()["jobs"] == 0
        and len(list(build_directory.cache_directory.glob("*/*"))) == entry_count
    )


@pytest.mark.parametrize(
    ("flags", "source_path", "is_hit"),
    [
        (["-fdebug-compilation-dir=."], "bare.cpp", True),
        ([], "bare.cpp", False),
        (["-fdebug-compilation-dir=."], "{checkout}/bare.cpp", False),
    ],
    ids=["relative", "absolute-compilation-directory", "absolute-source"],
)
def test_second_checkout_with_debug_info_hits_only_with_relative_paths(
    build_directory, flags, source_path, is_hit
):
    for name in ("first", "second"):
        checkout = build_directory / name
        checkout.mkdir()
        shutil.copy(SOURCE_DIRECTORY / "sample/bare.cpp", checkout)
        source = source_path.format(checkout=checkout)
        argv = ["icpx", "-fsycl", "-O2", "-g", "-fPIC", "-DNUMBER=1", *flags, "-c", source]
        build_directory.run(*argv, cwd=checkout)
        build_directory.link_with_pruner("-g", "-shared", "bare.o", cwd=checkout)
        stats = build_directory.consume_stats()
    assert stats["links"] == 1 and (stats["jobs"] == 0) == is_hit


def test_flags_and_environment_are_in_the_key(build_directory):
    args = [CPU_AOT, *build_directory.compile_program(CPU_AOT)]
    assert get_cache_status(build_directory, *args) == {
        "all units": "miss: not built for this output before"
    }
    build_directory.link_with_pruner(*args)
    assert get_cache_status(build_directory, *args, "-Xs", "-march=avx2") == {
        "all units": "miss: flags changed"
    }
    vectorizer_env = {"CL_CONFIG_CPU_VECTORIZER_MODE": "1"}
    assert get_cache_status(build_directory, *args, env=vectorizer_env) == {
        "all units": "miss: environment changed"
    }


def test_edited_driver_config_is_detected(build_directory):
    config = Path(shutil.copy(build_directory.env["ICPXCFG"], build_directory / "custom.cfg"))
    build_directory.env["ICPXCFG"] = str(config)
    units = build_directory.compile_program()
    build_directory.link_with_pruner(*units)
    config.write_text(f"{config.read_text()} -fsycl-device-code-split=per_kernel\n")
    build_directory.assert_same_as_stock(*units, run=False)


@pytest.fixture
def toolchain_copy(build_directory):
    """A writable compiler installation: copies of the drivers, and symlinks to other files."""
    source, copy = build_directory.compiler.prefix, build_directory.root / "toolchain"
    for directory in ("", "bin", "bin/compiler", "lib", "lib/intel-ocl-cpu"):
        (copy / directory).unlink(missing_ok=True) if directory else None
        (copy / directory).mkdir()
        for path in (source / directory).iterdir():
            (copy / directory / path.name).symlink_to(path)
    for name in ("bin/icpx", "bin/compiler/clang", "bin/compiler/clang++"):
        (copy / name).unlink()
        shutil.copy(source / name, copy / name)
    (copy / "vendors").mkdir()
    (copy / "vendors/cpu.icd").write_text(str(copy / "lib/intel-ocl-cpu/libintelocl.so"))
    build_directory.env |= {
        "PATH": f"{copy}/bin:{build_directory.env['PATH']}",
        "OCL_ICD_VENDORS": str(copy / "vendors"),
    }
    yield copy
    shutil.rmtree(copy)


def append_preserving_mtime(path, extra):
    """Replace `path` with a regular file that has `extra` appended and the same timestamps."""
    content, status = path.read_bytes(), path.stat()
    path.unlink()
    path.write_bytes(content + extra)
    path.chmod(status.st_mode)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_toolchain_modified_in_place_misses_cache(build_directory, toolchain_copy):
    units = [*build_directory.compile_host_units(), build_directory.compile_sycl_object("bfloat")]
    translator = toolchain_copy / "bin/compiler/llvm-spirv"
    append_preserving_mtime(translator, b"old")
    time.sleep(2.1)  # A file's digest is cached only once the file is this old.
    build_directory.link_with_pruner(NO_RDC, *units)
    assert get_cache_status(build_directory, NO_RDC, *units) == {"bfloat.o": "hit"}

    status = translator.stat()
    with open(translator, "r+b") as file:
        file.seek(-3, os.SEEK_END)
        file.write(b"new")
    os.utime(translator, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert get_cache_status(build_directory, NO_RDC, *units) == {"bfloat.o": "miss: tools changed"}
    build_directory.link_with_pruner(NO_RDC, *units)

    append_preserving_mtime(toolchain_copy / "lib/libsycl-native-bfloat16.bc", b"\0" * 4)
    assert get_cache_status(build_directory, NO_RDC, *units) == {
        "bfloat.o": "miss: libraries changed"
    }


def test_the_opencl_cpu_compiler_is_in_the_key(build_directory, toolchain_copy):
    args = [CPU_AOT, *build_directory.compile_program(CPU_AOT)]
    build_directory.link_with_pruner(*args)
    assert get_cache_status(build_directory, *args) == {"all units": "hit"}
    append_preserving_mtime(toolchain_copy / "lib/intel-ocl-cpu/cl.cfg", b"\n")
    assert get_cache_status(build_directory, *args) == {"all units": "miss: tools changed"}
