"""OpenMP, CUDA and HIP links match stock byte for byte, and run only uncached device links."""

import filecmp
import shlex
import shutil

import pytest

from fixtures.objects import SOURCE_DIRECTORY
from fixtures.toolchains import CLANG, CURRENT_ICPX, get_tool_path
from tests.support.build_directory import (
    NON_STRICT,
    PRUNER,
    BuildDirectory,
    consume_traced_jobs,
    write_script,
)
from tests.support.clang_programs import (
    LEGACY_DRIVER,
    NEW_DRIVER,
    consume_device_link_counts,
    link_and_compare_with_stock,
    make_cuda,
    make_hip,
    make_openmp,
    make_openmp_with_host_target,
)

LANGUAGES = {
    "openmp": make_openmp,
    "openmp-lto-g": lambda: make_openmp("-foffload-lto", "-g"),
    "cuda": make_cuda,
    "hip-new": lambda: make_hip(NEW_DRIVER),
    "hip-legacy": lambda: make_hip(LEGACY_DRIVER),
}


@pytest.mark.parametrize("name", LANGUAGES)
def test_only_device_code_edit_reruns_device_links(build_directory, name):
    language = LANGUAGES[name]()
    _, kernel, function = language.compile_units(build_directory)
    build_directory.create_archive("libwork.a", kernel, function)
    link = language.make_link_command("main.o", "-L.", "-lwork")
    counts, program_outputs = [], []
    for value, factor in (("7", 2), ("8", 2), ("8", 3)):
        source = (SOURCE_DIRECTORY / "upstream/main.cpp").read_text()
        (build_directory / "main.cpp").write_text(source.replace("VALUE", value))
        # With debug information, a unit's device code would contain a checksum of its source.
        flags = ["-O2", *language.flags, *language.compile_flags, "-g0"]
        build_directory.run(language.driver, *flags, "-c", "main.cpp")
        build_directory.create_archive(
            "libwork.a", language.compile_unit(build_directory, "function", f"-DFACTOR={factor}")
        )
        counts.append(link_and_compare_with_stock(build_directory, link))
        program_outputs.append(build_directory.run_program("pruned"))
    assert counts == [(2, 0), (0, 2), (2, 0)]
    assert program_outputs == ["14\n", "16\n", "24\n"]


@pytest.mark.parametrize(("lto", "is_relinked"), [("full", False), ("thin", True)])
def test_second_program_reuses_device_links_unless_thin_lto(build_directory, lto, is_relinked):
    """With <complex.h>, even a unit with no kernel defines some functions for the device."""
    language = make_openmp("-foffload-lto")
    _, *library = language.compile_units(build_directory)
    counts = []
    for name in ("first", "the_second_program"):
        (build_directory / f"{name}.c").write_text(
            f'#include <complex.h>\nint main() {{ "{name}"; }}'
        )
        flags = [*language.flags, "-O2", "-w", f"-foffload-lto={lto}"]
        build_directory.run("clang", *flags, "-c", f"{name}.c")
        counts.append(
            link_and_compare_with_stock(
                build_directory, language.make_link_command(f"{name}.o", *library)
            )
        )
    assert counts == [(2, 0), (2, 0) if is_relinked else (0, 2)]


def test_remote_cache_serves_existing_architectures(build_directory):
    two_targets, three_targets = make_openmp(), make_openmp(devices="gfx90a,sm_90,gfx942")
    remote_env = {"PRUNER_SHARED": str(build_directory.root / "shared")}
    (build_directory.root / "shared").mkdir()
    build_directory.run_pruner(
        *two_targets.make_link_command(*two_targets.compile_units(build_directory)), env=remote_env
    )
    assert consume_device_link_counts(build_directory) == (2, 0)
    shutil.rmtree(build_directory.cache_directory)
    assert link_and_compare_with_stock(
        build_directory,
        three_targets.make_link_command(*three_targets.compile_units(build_directory)),
        env=remote_env,
    ) == (1, 2)


def test_concurrent_links_share_device_links(build_directory):
    language = make_openmp()
    link = language.make_link_command(*language.compile_units(build_directory))
    processes = [build_directory.start(PRUNER, *link, "-o", name) for name in "abc"]
    assert [process.communicate(timeout=600) for process in processes] == [("", "")] * 3
    assert [build_directory.run_program(name) for name in "abc"] == ["14\n"] * 3
    assert build_directory.consume_stats()["back_end_jobs"] == 2


def test_remarks_are_replayed_on_cache_hit(build_directory):
    language = make_openmp(devices="gfx90a")
    link = language.make_link_command(*language.compile_units(build_directory), "-Rpass=inline")
    assert [link_and_compare_with_stock(build_directory, link) for _ in range(2)] == [
        (1, 0),
        (0, 1),
    ]
    assert "inlined into" in "".join(build_directory.start(PRUNER, *link).communicate())


def test_jit_bitcode_link_runs_uncached(build_directory):
    language = make_openmp()
    link = language.make_link_command(
        *language.compile_units(build_directory), "-fopenmp-target-jit"
    )
    build_directory.run(*link, "-o", "stock")
    assert "bitcode or assembly, not an image" in build_directory.run_pruner(*link).stderr
    assert filecmp.cmp(build_directory / "stock", build_directory / "a.out", shallow=False)


def test_host_offload_target_matches_stock(build_directory):
    language = make_openmp_with_host_target()
    link = language.make_link_command(*language.compile_units(build_directory))
    assert [link_and_compare_with_stock(build_directory, link) for _ in range(2)] == [
        (1, 0),
        (0, 1),
    ]
    assert build_directory.run_program("pruned") == "14\n"


def test_response_file_pipe_falls_back(build_directory):
    language = make_openmp()
    link = shlex.join([PRUNER, *language.make_link_command()])
    units = " ".join(language.compile_units(build_directory))
    stderr = build_directory.run("bash", "-c", f"{link} @<(echo {units})", env=NON_STRICT).stderr
    assert (
        "linking as stock: unsupported-option: @" in stderr
        and build_directory.run_program("a.out") == "14\n"
    )


def test_lld_host_linker_and_long_tmpdir_match_stock(build_directory):
    language = make_openmp()
    build_directory.temporary_directory = build_directory.root / f"tmp: é {'long' * 30}"
    build_directory.temporary_directory.mkdir()
    build_directory.env["TMPDIR"] = str(build_directory.temporary_directory)
    (build_directory / "inputs.rsp").write_text(
        "\r\n".join(language.compile_units(build_directory))
    )
    link = language.make_link_command("@inputs.rsp", "-fuse-ld=lld", "-shared")
    assert link_and_compare_with_stock(build_directory, link) == (2, 0)


@pytest.mark.parametrize("driver", [LEGACY_DRIVER, NEW_DRIVER])
def test_link_with_sources_matches_stock(build_directory, driver):
    language = make_hip(driver)
    sources = [SOURCE_DIRECTORY / f"upstream/{name}.cpp" for name in ("main", "kernel", "function")]
    link = language.make_link_command(
        "-DVALUE=7", "-DFACTOR=2", *language.compile_flags, *sources, "-o", "app"
    )
    build_directory.run(*link)
    (build_directory / "app").rename(build_directory / "stock")
    build_directory.run_pruner(*link)
    assert filecmp.cmp(build_directory / "stock", build_directory / "app", shallow=False)
    assert consume_device_link_counts(build_directory) == (2, 0)
    assert "until its sources are compiled" in build_directory.run_pruner("explain", *link).stdout


@pytest.mark.parametrize("wrapper", ["hipcc", "mpicxx"])
def test_link_behind_compiler_wrapper_is_cached(build_directory, wrapper):
    language = make_hip(LEGACY_DRIVER) if wrapper == "hipcc" else make_openmp()
    write_script(build_directory / "bin/mpicxx", f'exec {language.driver} "$@" -lm')
    build_directory.env["PATH"] += f":{build_directory / 'bin'}"
    link = [wrapper, "-O2", *language.flags, *language.compile_units(build_directory)]
    assert link_and_compare_with_stock(build_directory, link) == (2, 0)
    assert [
        device_link["cache"]
        for device_link in build_directory.read_json_report("explain", *link)["device_links"]
    ] == ["hit"] * 2


@pytest.mark.parametrize("compiler", ["hipcc", "clang"])
def test_link_through_shim_matches_stock(build_directory, compiler):
    language = make_hip(LEGACY_DRIVER) if compiler == "hipcc" else make_openmp("-lm", "-lstdc++")
    link = [compiler, "-O2", *language.flags, *language.compile_units(build_directory), "-o"]
    build_directory.run(*link, "stock")
    build_directory.run_pruner("shims", "shims")
    build_directory.run(
        *link, "pruned", env={"PATH": f"{build_directory / 'shims'}:{build_directory.env['PATH']}"}
    )
    assert (build_directory / "stock").read_bytes() == (build_directory / "pruned").read_bytes()
    assert consume_device_link_counts(build_directory) == (2, 0)


def test_ccache_with_shim_on_path_links_once(build_directory):
    language = make_hip(NEW_DRIVER)
    (build_directory / "shims").mkdir()
    (build_directory / "shims/clang++").symlink_to(PRUNER)
    build_directory.env["PATH"] = f"{build_directory / 'shims'}:{build_directory.env['PATH']}"
    link = language.make_link_command(*language.compile_units(build_directory))[1:]
    assert (
        build_directory.run_pruner("ccache", "clang++", *link, env={"CCACHE_DIR": "ccache"}).stderr
        == ""
    )
    assert consume_device_link_counts(build_directory) == (2, 0)


def test_intel_openmp_offload_falls_back(tmp_path):
    build_directory = BuildDirectory(tmp_path, CURRENT_ICPX)
    link = [
        "icpx",
        "-fiopenmp",
        "-fopenmp-targets=spir64",
        build_directory.compile_host_object("plain"),
    ]
    assert (
        "-fopenmp-targets with Intel's compiler"
        in build_directory.run_pruner(*link, status=2).stderr
    )


def test_clang_19_caches_hip_and_cuda_but_not_openmp(build_directory):
    """clang 19 starts linkers for HIP and CUDA, but runs OpenMP's LTO in the linker wrapper."""
    minimal_flags = [
        "-nogpulib",
        "-shared",
        "-nostdlib",
        "-Qunused-arguments",
        "-Wno-unknown-cuda-version",
    ]
    flags_by_language = {
        "hip": ["--offload-arch=gfx90a", "--offload-arch=gfx942", "--hip-link", "-no-hip-rt"],
        "cuda": ["--offload-arch=sm_80,sm_90", NEW_DRIVER, f"--cuda-path={CLANG.cuda_home}"],
    }
    for name, flags in flags_by_language.items():
        driver = [get_tool_path("clang"), "-fgpu-rdc", "-fPIC", *minimal_flags, *flags]
        source = SOURCE_DIRECTORY / "offload/gpu.cu"
        build_directory.run(*driver, "-nogpuinc", "-DKERNEL", "-x", name, "-c", source)
        assert link_and_compare_with_stock(build_directory, [*driver, "gpu.o"]) == (2, 0)
        assert link_and_compare_with_stock(build_directory, [*driver, "gpu.o"]) == (0, 2)
    link = [get_tool_path("clang"), "-fopenmp", "--offload-arch=gfx90a", "-fPIC", *minimal_flags]
    build_directory.run(
        *link, "-nogpuinc", "-DFUNCTION", "-c", SOURCE_DIRECTORY / "offload/openmp.c"
    )
    stderr = build_directory.run_pruner(*link, "openmp.o", env=NON_STRICT).stderr
    assert stderr.startswith(
        "pruner: linking as stock: unknown-job: clang 19 generates device code"
    )


@pytest.mark.parametrize(
    "make_language",
    [lambda: make_hip(LEGACY_DRIVER), lambda: make_hip(NEW_DRIVER)],
    ids=["legacy", "new"],
)
def test_architectures_link_in_parallel_within_jobserver_limit(build_directory, make_language):
    language = make_language()
    link = language.make_link_command(*language.compile_units(build_directory))
    env = {"COMPILER_PATH": str(build_directory / "tools"), "PRUNER_JOBS": "2"}

    def wrap_linkers(commands):
        for name in ("lld", "ld.lld"):
            write_script(
                build_directory / "tools" / name,
                f'{commands} && exec {CLANG.get_tool_path(name)} "$@"',
            )

    # Each link waits for the other to start.
    wait = "until [ $(ls started.* | wc -l) = 2 ]; do sleep 0.02; done"
    wrap_linkers(f"touch started.$$ && timeout 60 sh -c '{wait}'")
    stderr = build_directory.run_pruner(*link, env=env).stderr
    assert "device jobs were not cached" in stderr and "lld is a script" in stderr
    assert build_directory.run_program("a.out") == "14\n"

    # With its only token held by the other recipe, make leaves the link one slot.
    wrap_linkers("mkdir alone && sleep 0.2 && rmdir alone")
    (build_directory / "Makefile").write_text(
        "all: hold link\n"
        "hold:\n\t@until [ -e done ]; do sleep 0.02; done\n"
        f"link:\n\t+pruner {shlex.join(link)}; status=$$?; touch done; exit $$status\n"
    )
    build_directory.run("make", "-j2", env=env)


@pytest.mark.parametrize(
    "make_language", [make_openmp, lambda: make_hip(LEGACY_DRIVER)], ids=["openmp", "hip-legacy"]
)
def test_explain_and_trace_report_each_device_link(build_directory, make_language):
    language = make_language()
    link = language.make_link_command(
        *language.compile_units(build_directory), "-o", "app", "-Wl,-Map=app.map"
    )

    def get_cache_statuses():
        return [
            device_link["cache"]
            for device_link in build_directory.read_json_report("explain", *link)["device_links"]
        ]

    assert get_cache_statuses() == ["miss: not built for this output before"] * 2
    assert not (build_directory / "app.map").exists()
    build_directory.run_pruner(*link, env={"PRUNER_TRACE": "traces"})
    assert "gfx90a" in build_directory.run_pruner("profile", "traces").stdout
    devices = {job["args"]["device"] for job in consume_traced_jobs(build_directory / "traces")}
    assert len(devices) == 2 and "gfx90a" in devices
    assert "gfx90a (hit)" in build_directory.run_pruner("explain", *link).stdout
    language.compile_unit(build_directory, "function", "-DFACTOR=3")
    assert get_cache_statuses() == ["miss: inputs changed"] * 2
    assert build_directory.run_program("app") == "14\n"


def test_link_without_device_code_passes_through(build_directory):
    (build_directory / "main.c").write_text("int main() {}")
    for flags in ([], ["-fopenmp"], ["--hip-link", "-no-hip-rt", "--offload-arch=gfx90a"]):
        link = ["clang", *CLANG.get_common_flags(), *flags, "main.c"]
        imports = build_directory.run_pruner(*link, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        assert "classification" in imports and "launcher" not in imports
    assert not build_directory.cache_directory.exists()
