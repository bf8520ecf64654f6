"""A result is reused only if its key covers every file that the tool reads or writes."""

import json
import os
import re
import sys
import time
from pathlib import Path

import pytest

from fixtures.toolchains import get_amd_flags, get_nvidia_flags, get_tool_path
from tests.support.build_directory import CPU_AOT, GPU_AOT, NO_RDC, assert_same_images, write_script
from tests.support.clang_programs import LEGACY_DRIVER, make_hip, make_openmp

GPU = [GPU_AOT, "-shared"]
# Runs pruner, and writes the files that each tool's key covers to `keys.json`.
KEY_RECORDER = """if True:
    import json, shutil, sys
    import pruner.cli
    from pruner.engine.implicit_inputs import list_programs
    from pruner.engine.keys import KeyCalculator
    keyed_files, hash_command = {}, KeyCalculator._hash_command
    def hash_and_record(self, template):
        key = hash_command(self, template)
        files = [*self.list_tool_files(template), *self._get_implicit_inputs(template).files]
        for program in list_programs(template):
            covered = keyed_files.setdefault(shutil.which(program), [])
            covered.extend([] if key.uncacheable_reason else files)
        return key
    KeyCalculator._hash_command = hash_and_record
    assert pruner.cli.main() == 0
    with open("keys.json", "w") as file:
        json.dump(keyed_files, file)
"""
# Pseudo file systems, and the loaders' indexes of files that are themselves in the key.
IGNORED_PATHS = r"/(proc|sys|dev)/|/etc/ld\.so\.cache$|.*\.icd$"


def read_opened_files(build_directory):
    """Return the (path, flags) pairs that each program opened, from the strace logs."""
    opened_files = {}
    for log in build_directory.path.glob("trace.*"):
        text = log.read_text(errors="replace")
        for program in re.findall(r'^execve\("([^"]*)".*= 0$', text, re.M)[-1:]:
            calls = re.findall(
                r'^open(?:at)?\((?:AT_FDCWD, )?"([^"]*)", ([\w|]+).*= \d', text, re.M
            )
            opened_files.setdefault(program, []).extend(
                call for call in calls if "O_DIRECTORY" not in call[1]
            )
    return opened_files


@pytest.mark.parametrize(
    "targets",
    [lambda: [], lambda: [CPU_AOT], lambda: [GPU_AOT], get_nvidia_flags, get_amd_flags],
    ids=["spir64", "cpu", "intel gpu", "nvidia", "amd"],
)
def test_key_covers_every_file_that_a_tool_opens(each_build_directory, targets):
    build_directory, flags = each_build_directory, targets()
    options = ["-Xs", "-device bmg-g21"] if GPU_AOT in flags else []
    unit = (
        build_directory.compile_minimal_kernel(1, *flags)
        if flags
        else build_directory.compile_sycl_object("bfloat", "-fsycl-device-obj=spirv")
    )
    assert (
        len(
            assert_keys_cover_opened_files(
                build_directory, ["icpx", "-fsycl", *flags, *options, "-shared", unit]
            )
        )
        >= 5
    )


@pytest.mark.parametrize(
    ("make_language", "programs"),
    [
        (
            lambda: make_openmp("-foffload-lto"),
            {"ld.lld", "clang-nvlink-wrapper", "ptxas", "nvlink"},
        ),
        (lambda: make_hip(LEGACY_DRIVER), {"lld"}),
    ],
    ids=["openmp", "hip"],
)
def test_key_covers_every_file_that_a_device_linker_opens(
    clang_build_directory, make_language, programs
):
    language = make_language()
    assert (
        assert_keys_cover_opened_files(
            clang_build_directory,
            language.make_link_command(*language.compile_units(clang_build_directory)),
        )
        == programs
    )


def assert_keys_cover_opened_files(build_directory, link):
    """Run `link` under strace, compare opened files with the keys, and return the tool names."""
    strace_argv = [
        get_tool_path("strace"),
        "--seccomp-bpf",
        "-ff",
        "-o",
        "trace",
        "-e",
        "execve,open,openat",
    ]
    build_directory.run(*strace_argv, sys.executable, "-c", KEY_RECORDER, *link)
    opened, keyed_files = (
        read_opened_files(build_directory),
        json.loads((build_directory / "keys.json").read_text()),
    )
    for program, files in keyed_files.items():
        covered = {os.path.realpath(build_directory / file) for file in files}
        external_calls = [
            call
            for call in opened.get(program, ())
            if not call[0].startswith(str(build_directory.temporary_directory))
        ]
        read_paths = {
            os.path.realpath(build_directory / path)
            for path, _ in external_calls
            if not re.match(IGNORED_PATHS, path)
        }
        assert covered and read_paths <= covered, (program, read_paths - covered)
        assert not [
            path for path, mode in external_calls if "O_RDONLY" not in mode and path[:5] != "/dev/"
        ]
    return {os.path.basename(program) for program in keyed_files}


def test_script_back_end_is_never_cached(build_directory):
    real_ocloc = build_directory.run("sh", "-c", "command -v ocloc").stdout.strip()
    write_script(build_directory / "bin/ocloc", 'exec ./inner "$@"')
    build_directory.env["PATH"] = f"{build_directory / 'bin'}:{build_directory.env['PATH']}"
    args = [*GPU, "-Xs", "-device dg1", build_directory.compile_minimal_kernel(1, GPU_AOT)]
    for extra in ("", "-options -cl-opt-disable"):
        write_script(build_directory / "inner", f'exec {real_ocloc} "$@" {extra}')
        build_directory.link_with_stock(*args)
        assert build_directory.link_with_pruner(*args).stderr == (
            "pruner: warning: device jobs were not cached: "
            "ocloc is a script, an unknown tool or an incomplete installation\n"
        )
        assert_same_images(build_directory / "stock", build_directory / "pruned")
    assert sum(build_directory.consume_stats()["shortcuts_off"].values()) == 2
    (batch,) = build_directory.read_json_report("explain", "icpx", "-fsycl", *args)["batches"]
    assert batch["cache"].startswith("never cached: ocloc is a script")


def test_neo_cache_variables_do_not_disable_caching(build_directory):
    args = [*GPU, "-Xs", "-device pvc", build_directory.compile_minimal_kernel(1, GPU_AOT)]
    env = {
        "NEO_CACHE_PERSISTENT": "1",
        "NEO_CACHE_DIR": str(build_directory.root),
        "NEO_CACHE_MAX_SIZE": "0",
    }
    job_counts = []
    for variables in (env, env, {}):
        assert build_directory.link_with_pruner(*args, env=variables).stderr == ""
        job_counts.append(build_directory.consume_stats()["back_end_jobs"])
    assert job_counts == [1, 0, 0]


@pytest.mark.parametrize("driver", [[], ["--offload-new-driver"]], ids=["old", "new"])
def test_each_checkout_uses_its_own_tools_and_paths(build_directory, driver):
    real_ocloc = build_directory.compiler.ocloc.program
    args = [
        *driver,
        *GPU,
        "-Xs",
        "-device pvc",
        build_directory / build_directory.compile_minimal_kernel(1, GPU_AOT, *driver),
    ]
    write_script(
        build_directory / "b/bin/ocloc", f'exec {real_ocloc} "$@" -options -cl-opt-disable'
    )
    (build_directory / "a/bin").mkdir(parents=True)
    time.sleep(0.05)  # Queries are not cached for a directory that was just modified.
    for checkout in (build_directory / "a", build_directory / "b"):
        run_options = {
            "cwd": checkout,
            "env": {"PATH": f"{checkout}/bin:{build_directory.env['PATH']}"},
        }
        for link in (build_directory.link_with_stock, build_directory.link_with_pruner):
            link(*args, "-Xlinker", f"-rpath={checkout}/lib", **run_options)
        assert_same_images(checkout / "stock", checkout / "pruned")
        assert f"{checkout}/lib" in build_directory.run("readelf", "-d", checkout / "pruned").stdout


def test_new_library_in_working_directory_changes_key(build_directory):
    args = [*GPU, "-Xs", "-device pvc", build_directory.compile_minimal_kernel(1, GPU_AOT)]
    build_directory.env["LD_LIBRARY_PATH"] = f":{build_directory.env['LD_LIBRARY_PATH']}"
    build_directory.link_with_pruner(*args)
    (build_directory / "libocloc.so").write_bytes(
        Path(build_directory.compiler.ocloc.library).read_bytes() + b"new"
    )
    build_directory.link_with_pruner(*args)
    assert build_directory.consume_stats()["back_end_jobs"] == 2


def test_nested_response_files_are_in_the_key(build_directory):
    args = [
        CPU_AOT,
        "-shared",
        build_directory.compile_minimal_kernel(1, CPU_AOT),
        "-Xs",
        " @outer.rsp",
    ]
    (build_directory / "outer.rsp").write_text("@inner.rsp")
    job_counts = []
    for option in ("--bo=-cl-opt-disable", "--bo=-cl-opt-disable", "--bo=-cl-fast-relaxed-math"):
        (build_directory / "inner.rsp").write_text(option)
        build_directory.link_with_pruner(*args)
        job_counts.append(build_directory.consume_stats()["back_end_jobs"])
    assert job_counts == [1, 0, 1]
    build_directory.link_with_stock(*args)
    assert_same_images(build_directory / "stock", build_directory / "pruned")


def test_job_with_shader_dump_is_never_cached(build_directory):
    env = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": str(build_directory / "dumps")}
    for _ in range(2):
        build_directory.run("sh", "-c", "rm -rf dumps; mkdir dumps")
        build_directory.link_with_pruner(
            *GPU, "-Xs", "-device dg1", build_directory.compile_minimal_kernel(1, GPU_AOT), env=env
        )
        assert list((build_directory / "dumps").iterdir())


def test_job_with_extra_output_file_is_never_cached(build_directory):
    options = "--info-output-file=times --time-passes"
    for _ in range(2):
        build_directory.link_with_pruner(
            "-shared", build_directory.compile_minimal_kernel(1), "-Xdevice-post-link", options
        )
        (build_directory / "times").unlink()
    assert build_directory.consume_stats()["shortcuts_off"]


@pytest.mark.parametrize("mechanism", ["-B", "--prefix=", "COMPILER_PATH"])
def test_new_linker_in_prefix_directory_is_used(build_directory, mechanism):
    (build_directory / "tools").mkdir()
    env = {mechanism: "tools"} if mechanism.isupper() and mechanism != "-B" else {}
    args = [
        NO_RDC,
        "-shared",
        "-fuse-ld=bfd",
        build_directory.compile_minimal_kernel(1),
        *([] if env else [f"{mechanism}tools"]),
    ]
    for _ in range(2):
        build_directory.link_with_pruner(*args, env=env)
    write_script(
        build_directory / "tools/ld.bfd",
        f'exec {get_tool_path("ld.bfd")} --defsym=from_tools=1 "$@"',
    )
    build_directory.link_with_pruner(*args, env=env)
    assert "from_tools" in build_directory.run("nm", "pruned").stdout


def test_option_outside_the_allowlist_disables_caching(build_directory):
    args = [
        "-shared",
        build_directory.compile_minimal_kernel(1),
        "-Xspirv-translator",
        "--no-discriminators",
    ]
    build_directory.link_with_stock(*args)
    for _ in range(2):
        stderr = build_directory.link_with_pruner(*args).stderr
        assert "llvm-spirv: option --no-discriminators is not on the allowlist" in stderr
        assert build_directory.consume_stats()["back_end_jobs"] == 1
    assert_same_images(build_directory / "stock", build_directory / "pruned")
