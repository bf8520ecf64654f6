"""Pass-through, fallbacks, tool failures, signals and job limits."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from pruner.formats.region import map_file
from pruner.payloads.units import read_bundled_payloads
from tests.support.build_directory import (
    CPU_AOT,
    NO_RDC,
    NON_STRICT,
    PRUNER,
    assert_same_images,
    read_images,
    wait_until,
    write_script,
)
from tests.support.concurrency_log import read_max_concurrency


@pytest.mark.parametrize(
    "args",
    [["-c", "a.cpp"], ["-fsycl", "--version"], ["-E", "a.cpp"]],
)
def test_pass_through_execs_the_compiler(build_directory, args):
    compiler = write_script(
        build_directory / "cc", 'echo $$ "$@"; grep SigIgn /proc/$$/status; exit 7'
    )
    child = build_directory.start(PRUNER, compiler, *args)
    stdout, stderr = child.communicate()
    direct_output = build_directory.run(compiler, *args, status=7).stdout.split()
    assert stdout.split() == [str(child.pid), *direct_output[1:]]
    assert (child.returncode, stderr) == (7, "")


def test_pass_through_imports_no_heavy_module(build_directory):
    result = build_directory.run_pruner("true", "-c", "a.cpp", env={"PYTHONPROFILEIMPORTTIME": "1"})
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "pruner.invocation.classification" in modules
    assert not modules & {"typing", "subprocess", "argparse", "rich", "llvmlite"}


def test_successful_link_prints_nothing(build_directory):
    result = build_directory.link_with_pruner(NO_RDC, *build_directory.compile_program())
    assert (result.stdout, result.stderr) == ("", "")


def test_driver_warnings_are_replayed(build_directory):
    args = ["-fno-finite-math-only", *build_directory.compile_program()]
    warning = build_directory.link_with_stock(*args).stderr
    assert "warning" in warning
    assert [build_directory.link_with_pruner(*args).stderr for _ in range(2)] == [warning, warning]


@pytest.mark.parametrize("value", ["1", "true"])
def test_disable_setting_runs_stock_link(build_directory, value):
    build_directory.link_with_pruner(
        NO_RDC, *build_directory.compile_program(), env={"PRUNER_DISABLE": value}
    )
    assert sum(not image[1] for image in read_images(build_directory / "pruned")) == 3


def test_fallback_prints_one_line_is_counted_and_fails_in_strict_mode(build_directory):
    args = [NO_RDC, "-save-temps", *build_directory.compile_program()]
    assert (
        "unsupported-option: -save-temps"
        in build_directory.link_with_pruner(*args, status=2).stderr
    )
    assert not (build_directory / "pruned").exists()
    result = build_directory.link_with_pruner(*args, env=NON_STRICT)
    assert result.stderr == "pruner: linking as stock: unsupported-option: -save-temps\n"
    assert "sine: 909" in build_directory.run_and_compare_with_lean()
    assert build_directory.consume_stats()["fallbacks"] == {"unsupported-option": 2}


def test_host_link_error_names_user_file(build_directory):
    stderr = build_directory.link_with_pruner(
        NO_RDC,
        build_directory.compile_host_object("main"),
        build_directory.compile_sycl_object("basic"),
        status=1,
    ).stderr
    assert "basic.o: in function" in stderr and "undefined reference to `queue()'" in stderr
    assert not (build_directory / "pruned").exists() and not list(
        build_directory.temporary_directory.iterdir()
    )


def test_missing_input_gives_driver_message(build_directory):
    args = [*build_directory.compile_program(), "absent.o"]
    assert (
        build_directory.link_with_pruner(*args, status=1).stderr
        == build_directory.link_with_stock(*args, status=1).stderr
    )
    assert (
        "absent.o"
        in build_directory.run_pruner("explain", "icpx", "-fsycl", *args, status=1).stderr
    )


def test_input_that_is_also_output_is_not_modified(build_directory):
    units = build_directory.compile_program()
    before = (build_directory / "basic.o").read_bytes()
    build_directory.link_with_pruner(NO_RDC, *units, out="basic.o", status=1)
    assert (build_directory / "basic.o").read_bytes() == before


def test_truncated_object_is_named_in_error(build_directory):
    units = build_directory.compile_program()
    (build_directory / "basic.o").write_bytes((build_directory / "basic.o").read_bytes()[:2000])
    stderr = build_directory.link_with_pruner(NO_RDC, *units, env=NON_STRICT, status=1).stderr
    assert "unreadable-input: basic.o: section table: size" in stderr and "Traceback" not in stderr


@pytest.mark.parametrize("name", ["queue", "basic"])
def test_unreadable_bitcode_is_kept_and_reported_by_llvm_link(build_directory, name):
    units = build_directory.compile_program()
    (payload,) = read_bundled_payloads(map_file(str(build_directory / f"{name}.o")))
    with open(build_directory / f"{name}.o", "r+b") as file:
        file.seek(payload.data.start + 60)
        file.write(b"\xff" * 300)
    stderr = build_directory.link_with_pruner(NO_RDC, *units, status=1).stderr
    assert f"pruner: error: {name}.o: llvm-link" in stderr and "Traceback" not in stderr
    assert "pruner-" not in stderr and not list(build_directory.temporary_directory.iterdir())


def start_blocked_link(build_directory, **options):
    """Start a link whose linker writes a partial output and then waits for a sleeping child."""
    linker = write_script(
        build_directory / "ld.blocked", "echo partial > pruned; sleep 600 & echo $! > pid; wait"
    )
    args = [
        "icpx",
        "-fsycl",
        f"--ld-path={linker}",
        *build_directory.compile_program(),
        "-o",
        "pruned",
    ]
    child = build_directory.start(PRUNER, *args, **options)
    wait_until(lambda: (build_directory / "pid").exists() and (build_directory / "pid").read_text())
    return child


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_during_host_link_removes_files_and_processes(build_directory, signal_number):
    child = start_blocked_link(
        build_directory, preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL)
    )
    child.send_signal(signal_number)
    assert child.communicate(timeout=60) == ("", "") and child.returncode == -signal_number
    wait_until(lambda: not is_running(int((build_directory / "pid").read_text())))
    assert not (build_directory / "pruned").exists() and not list(
        build_directory.temporary_directory.iterdir()
    )


def mock_ocloc(build_directory, body):
    """Put an `ocloc` script with `body` on PATH, and return the argv of a link that runs it."""
    target = "-fsycl-targets=intel_gpu_pvc"
    write_script(build_directory / "bin/ocloc", body)
    build_directory.env["PATH"] = f"{build_directory / 'bin'}:{build_directory.env['PATH']}"
    units = [
        *build_directory.compile_host_units(),
        build_directory.compile_sycl_object("basic", target),
    ]
    return ["icpx", "-fsycl", target, "-fsycl-device-code-split=per_kernel", *units]


def test_signal_during_device_jobs_removes_files_and_processes(build_directory):
    child = build_directory.start(
        PRUNER, *mock_ocloc(build_directory, "echo $$ >> pids; exec sleep 600")
    )
    wait_until((build_directory / "pids").exists)
    child.terminate()
    assert child.communicate(timeout=60) == ("", "") and child.returncode == -signal.SIGTERM
    assert not any(map(is_running, (build_directory / "pids").read_text().split()))
    assert not list(build_directory.temporary_directory.iterdir())


def test_back_end_failure_forwards_stderr_and_exit_status(build_directory):
    stderr = build_directory.run_pruner(
        *mock_ocloc(build_directory, 'echo "no $1" >&2; exit 9'), status=9
    ).stderr
    assert stderr.startswith(
        "no -output\npruner: error: all units: ocloc for pvc failed with exit code 9\n"
    )


def test_stderr_is_forwarded_when_no_file_can_be_written(build_directory):
    args = mock_ocloc(build_directory, "ulimit -f 0; echo no space left >&2; exit 1")
    assert build_directory.run_pruner(*args, status=1).stderr.startswith("no space left\n")


def test_block_aligned_image_is_accepted_after_second_run(build_directory):
    # OpNop instructions pad the SPIR-V input to a valid module of 64 KiB.
    (build_directory / "padding").write_bytes(b"\0\0\1\0" * (16 << 10))
    body = 'cat "$4" padding > "$2"; truncate -s 64K "$2"'
    build_directory.run_pruner(*mock_ocloc(build_directory, body), "-o", "app")
    assert {len(code) for _, _, code, *_ in read_images(build_directory / "app")} == {64 << 10}


def test_back_end_temporary_files_are_removed(build_directory):
    build_directory.run_pruner(*mock_ocloc(build_directory, "mktemp; exit 1"), status=1)
    assert [path.suffix for path in build_directory.temporary_directory.rglob("*")] == ["", ".spv"]


def test_long_link_shows_progress_on_terminal(build_directory):
    parent_fd, child_fd = pty.openpty()
    args = mock_ocloc(build_directory, 'sleep 1.5; cp "$4" "$2"')
    child = build_directory.start(
        PRUNER, *args, stderr=child_fd, stdout=subprocess.DEVNULL, env={"TERM": "xterm"}
    )
    assert child.wait(timeout=120) == 0
    terminal_output = os.read(parent_fd, 1 << 16)
    assert (
        b" jobs done; running ocloc pvc " in terminal_output
        and b"\r\x1b[Kpruner: warning: " in terminal_output
    )


@pytest.mark.parametrize(
    ("flags", "env", "expected_concurrency"),
    [
        ([], {"PRUNER_JOBS": "1"}, 1),
        ([], {"PRUNER_JOBS": "3"}, 3),
        (["-fsycl-max-parallel-link-jobs=2"], {"PRUNER_JOBS": "3"}, 2),
    ],
)
def test_job_limit_bounds_concurrency(build_directory, flags, env, expected_concurrency):
    args = mock_ocloc(build_directory, 'echo 1 >> log; sleep 1; echo -1 >> log; cp "$4" "$2"')
    build_directory.run_pruner(*args, *flags, env=env)
    assert read_max_concurrency(build_directory / "log") == expected_concurrency


def test_make_jobserver_limits_jobs_and_tokens_are_returned(build_directory):
    args = mock_ocloc(build_directory, 'echo 1 >> log; sleep 1; echo -1 >> log; cp "$4" "$2"')
    (build_directory / "Makefile").write_text(f"app:\n\t+@pruner {' '.join(args)}\n")
    assert (
        build_directory.run("make", "-j2", env={"PRUNER_JOBS": "8", "PRUNER_CACHE": "0"}).stderr
        == ""
    )
    assert read_max_concurrency(build_directory / "log") == 2


def test_job_killed_by_sigkill_is_retried_alone(build_directory):
    body = 'mkdir once 2>&- && kill -9 $$; echo 1 >> log; sleep 0.3; echo -1 >> log; cp "$4" "$2"'
    build_directory.run_pruner(
        *mock_ocloc(build_directory, body), "-o", "app", env={"PRUNER_JOBS": "3"}
    )
    assert (build_directory / "log").read_text().split()[-2:] == ["1", "-1"]
    assert (
        len(read_images(build_directory / "app")) == 3
        and build_directory.consume_stats()["retried_alone"] == 1
    )
    stderr = build_directory.run_pruner(*mock_ocloc(build_directory, "kill -9 $$"), status=1).stderr
    assert "ocloc for pvc was terminated by a signal: Killed" in stderr


def test_longest_job_of_previous_link_starts_first(build_directory):
    body = 'grep -q Scale "$4" && sleep 1 && echo slow >> log || echo quick >> log; cp "$4" "$2"'
    for _ in range(2):
        build_directory.run_pruner(*mock_ocloc(build_directory, body), env={"PRUNER_JOBS": "1"})
    assert (build_directory / "log").read_text().split() == [
        "quick",
        "quick",
        "slow",
        "slow",
        "quick",
        "quick",
    ]


@pytest.mark.parametrize("redirections", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_link_succeeds_with_closed_standard_streams(build_directory, redirections):
    args = [
        "-fno-finite-math-only",
        "-shared",
        build_directory.compile_minimal_kernel(1),
        build_directory.compile_host_object("plain"),
    ]
    build_directory.link_with_stock(*args)
    build_directory.run(
        "sh",
        "-c",
        f'exec "$@" {redirections}',
        "sh",
        PRUNER,
        "icpx",
        "-fsycl",
        *args,
        "-o",
        "pruned",
    )
    assert_same_images(build_directory / "stock", build_directory / "pruned")


def test_link_succeeds_with_sigchld_blocked(build_directory):
    args = ["icpx", "-fsycl", "-shared", build_directory.compile_minimal_kernel(1), "-o", "pruned"]
    build_directory.run("timeout", "100", "env", "--block-signal=CHLD", PRUNER, *args)
    assert len(read_images(build_directory / "pruned")) == 1


def test_control_characters_in_file_name_are_escaped(build_directory):
    name = "k\x1b]0;title\x07\n.o"
    (
        build_directory / build_directory.compile_minimal_kernel(1, "-fsycl-targets=intel_gpu_pvc")
    ).rename(build_directory / name)
    write_script(build_directory / "bin/ocloc", r'printf "warning: $4 \033[2J\n" >&2; cp "$4" "$2"')
    build_directory.env["PATH"] = f"{build_directory / 'bin'}:{build_directory.env['PATH']}"
    stderr = build_directory.link_with_pruner(
        NO_RDC, "-v", "-fsycl-targets=intel_gpu_pvc", "-shared", name
    ).stderr
    assert r"warning: <k\x1b]0;title\x07\n.o>.spv \x1b[2J" in stderr
    assert "\x1b" not in stderr and "\x07" not in stderr


def test_output_can_be_symlink_to_stdout(build_directory):
    args = [
        "-shared",
        build_directory.compile_minimal_kernel(1),
        build_directory.compile_host_object("plain"),
    ]
    (build_directory / "stdout-symlink").symlink_to("/proc/self/fd/1")
    with open(build_directory / "pruned", "wb") as file:
        build_directory.link_with_pruner(*args, out="stdout-symlink", stdout=file)
    build_directory.link_with_stock(*args)
    assert_same_images(build_directory / "stock", build_directory / "pruned")


def test_plan_contains_no_llvm_foreach(build_directory):
    args = ["icpx", "-fsycl", CPU_AOT, NO_RDC]
    (build_directory / "a.cpp").touch()
    for input_args in (build_directory.compile_program(CPU_AOT), ["-c", "a.cpp"]):
        plan = build_directory.run_pruner("explain", "--all", *args, *input_args).stdout
        assert "opencl-aot" in plan and "llvm-foreach" not in plan
