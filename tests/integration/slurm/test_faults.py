"""The output matches stock when a node is misconfigured or fails."""

import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import pruner
from tests.support.build_directory import wait_until, write_script
from tests.support.kernels import GEN, compile_kernel
from tests.support.slurm_links import (
    ALL_HOSTS,
    GPU_FLAGS,
    KERNEL_COUNT,
    LOCAL,
    compile_minimal_kernels,
)


def link_and_assert_node1_excluded(slurm_build, reason, **options):
    slurm_build.close_gates(LOCAL, "node2")
    slurm_build.start_link(**options)
    slurm_build.wait_for_warning("node1")
    slurm_build.wait_for_jobs_on("node2")
    slurm_build.finish_and_verify()
    (warning,) = slurm_build.read_warnings()
    assert warning.startswith("node node1 excluded: ") and reason in warning
    assert slurm_build.get_used_nodes() == {"node2"} and not slurm_build.cluster.list_steps()


def get_parent_pid(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def test_node_with_different_environment_is_excluded_with_cache_disabled(slurm_build):
    slurm_build.configure_node("node1", IGC_ForceOCLSIMDWidth=32)
    link_and_assert_node1_excluded(
        slurm_build, "variables that ocloc reads differ", env={"PRUNER_CACHE": "0"}
    )
    assert not slurm_build.read_started_jobs("node1")


def test_node_with_different_library_is_excluded(slurm_build):
    original = slurm_build.build_directory.compiler.ocloc.library
    (slurm_build.build_directory / original.name).write_bytes(
        original.read_bytes() + b"another build"
    )
    path = (
        f"{slurm_build.build_directory.path}:{slurm_build.build_directory.env['LD_LIBRARY_PATH']}"
    )
    slurm_build.configure_node("node1", LD_LIBRARY_PATH=path)
    link_and_assert_node1_excluded(slurm_build, "ocloc or a library that it loads differs")
    assert slurm_build.build_directory.consume_stats()["nodes_left_out"] == 1


@pytest.mark.parametrize(
    ("source", "reason"),
    [("", "No module named"), (None, "pruner version is 0.0.1, expected")],
    ids=["none", "another version"],
)
def test_node_without_matching_pruner_is_excluded(slurm_build, source, reason):
    package = slurm_build.build_directory.root / "elsewhere/pruner"
    package.mkdir(parents=True)
    if source is None:
        source = f"__version__ = '0.0.1'; __path__ = {list(pruner.__path__)}"
    (package / "__init__.py").write_text(source)
    slurm_build.configure_node("node1", PYTHONPATH=package.parent)
    link_and_assert_node1_excluded(slurm_build, reason)


@pytest.mark.parametrize(
    ("filter_command", "reason"),
    [
        ("dd bs=1 count=900 status=none; exec cat >rest", "truncated"),
        ("stdbuf -o0 tr E F", "corrupt message"),
    ],
    ids=["truncated", "corrupt"],
)
def test_corrupt_response_is_rejected(slurm_build, filter_command, reason):
    srun = slurm_build.cluster.bin_directory / "srun"
    filtered_srun = f"""exec bash -c 'exec {srun} "$@" > >({filter_command})' bash "$@\""""
    write_script(
        slurm_build.build_directory / "bin/srun",
        f'case "$*" in *=node1*) {filtered_srun};; esac; exec {srun} "$@"',
    )
    path = f"{slurm_build.build_directory / 'bin'}:{slurm_build.build_directory.env['PATH']}"
    link_and_assert_node1_excluded(slurm_build, reason, env={"PATH": path})
    assert slurm_build.build_directory.consume_stats()["cluster_jobs_handed_back"]


@pytest.mark.parametrize("fault", ["cancelled step", "node down", "node unresponsive"])
def test_jobs_of_failed_step_are_requeued(slurm_build, fault):
    slurm_build.start_blocked_link()
    if fault == "cancelled step":
        fields = slurm_build.cluster.run_command(
            "squeue", "--steps", "--noheader", "--format=%N %i"
        ).split()
        slurm_build.cluster.run_command("scancel", fields[fields.index("node1") + 1])
    elif fault == "node down":
        slurm_build.cluster.run_command(
            "scontrol", "update", "NodeName=node1", "State=DOWN", "Reason=test"
        )
    else:
        os.kill(get_parent_pid(slurm_build.read_started_jobs("node1")[0][0]), signal.SIGSTOP)
        slurm_build.open_gates()
    slurm_build.wait_for_warning("node node1 excluded")
    slurm_build.finish_and_verify()
    assert len(slurm_build.read_warnings()) == 1 and slurm_build.get_used_nodes() == {"node2"}
    assert slurm_build.build_directory.consume_stats()["cluster_jobs_handed_back"]
    wait_until(lambda: not slurm_build.cluster.list_steps())


def test_link_succeeds_when_allocation_ends_during_or_before_it(slurm_build):
    slurm_build.start_blocked_link(env={"PRUNER_CACHE": "0"})
    slurm_build.cluster.cancel_jobs()
    slurm_build.wait_for_warning("node node1 excluded")
    slurm_build.wait_for_warning("node node2 excluded")
    slurm_build.finish_and_verify()

    slurm_build.close_gates(LOCAL)
    slurm_build.start_link()
    slurm_build.wait_for_warning("cluster execution disabled")
    slurm_build.finish_and_verify()
    assert slurm_build.read_warnings() == [
        f"cluster execution disabled: Slurm job {slurm_build.job_id} is not running"
    ]


def test_killed_remote_job_is_retried_locally(slurm_build):
    slurm_build.start_blocked_link()
    os.kill(slurm_build.read_started_jobs("node1")[0][0], signal.SIGKILL)
    slurm_build.finish_and_verify()
    stats = slurm_build.build_directory.consume_stats()
    assert not slurm_build.read_warnings() and stats["cluster_jobs_handed_back"] == 1
    assert stats["back_end_jobs"] == KERNEL_COUNT


def test_node_is_excluded_after_consecutive_failures(slurm_build):
    link = [*GPU_FLAGS, *compile_minimal_kernels(KERNEL_COUNT + 4)]
    slurm_build.build_directory.link_with_stock(*link)
    slurm_build.start_blocked_link(*link)
    killed = set()

    def kill_new_jobs():
        for pid in {pid for pid, _ in slurm_build.read_started_jobs("node1")} - killed:
            killed.add(pid)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return slurm_build.read_warnings()

    wait_until(kill_new_jobs, 120)
    slurm_build.finish_and_verify(stock="stock")
    (warning,) = slurm_build.read_warnings()
    assert warning.startswith("node node1 excluded: 8 consecutive jobs failed")
    assert slurm_build.get_used_nodes() == {"node2"}


def test_remote_compile_error_matches_local_error(slurm_build):
    build_directory = slurm_build.build_directory
    body = '\n#ifdef __SYCL_DEVICE_ONLY__\nasm volatile("nonsense");\n#endif\n'
    broken = [
        compile_kernel(build_directory, f"k{n}", GEN, name=f"K{n}", body=body) for n in range(2)
    ]
    local_result = build_directory.link_with_pruner(*GPU_FLAGS, broken[0], status=None)
    shutil.rmtree(build_directory.cache_directory)
    slurm_build.close_gates(LOCAL)
    link = slurm_build.start_link(*GPU_FLAGS, *broken)
    wait_until(
        lambda: slurm_build.read_started_jobs("node1") + slurm_build.read_started_jobs("node2")
    )
    wait_until(lambda: not slurm_build.cluster.list_steps())
    slurm_build.open_gates()
    assert link.wait(120) == local_result.returncode != 0

    def normalize_lines(text):
        return re.sub(r"failed-\w+(/\d+)?|\b[kK]\d\b|K\d|\d+\.(spv|out)", "", text).splitlines()

    assert sorted(normalize_lines(slurm_build.read_output())) == sorted(
        normalize_lines(local_result.stdout + local_result.stderr)
    )
    assert build_directory.consume_stats()["cluster_jobs_handed_back"]


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
def test_interrupt_stops_all_steps(slurm_build, signal_number):
    # A shell ignores SIGINT for background processes, and the link would inherit that.
    link = slurm_build.start_blocked_link(prefix_argv=["env", "--default-signal=INT"])
    blocked_pids = [pid for host in ALL_HOSTS[1:] for pid, _ in slurm_build.read_started_jobs(host)]
    os.killpg(link.pid, signal_number)
    assert link.wait(120) == -signal_number
    wait_until(lambda: not slurm_build.cluster.list_steps())
    assert not any(Path(f"/proc/{pid}").exists() for pid in blocked_pids)
    assert all(
        slurm_build.build_directory.temporary_directory in path.parents
        for path in slurm_build.list_leaked_resources()
    )
    assert signal_number == signal.SIGKILL or not slurm_build.list_leaked_resources()


@pytest.mark.parametrize(
    "write_statement",
    [
        "from pruner.engine.executors.slurm import worker; worker._write_stdout(text.encode())",
        "from pruner.cli.reporter import CapturedOutput, TerminalReporter;"
        "TerminalReporter().write_output(CapturedOutput(text))",
    ],
    ids=["on a node", "in the launcher"],
)
def test_signals_do_not_truncate_output(build_directory, write_statement):
    timer_setup = (
        "import signal; signal.signal(signal.SIGALRM, lambda *_: None); text = 'x' * 20_000_000;"
        "signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)"
    )
    program = f"{timer_setup}; {write_statement}; signal.setitimer(signal.ITIMER_REAL, 0)"
    assert len(build_directory.run(sys.executable, "-u", "-c", program).stdout) == 20_000_000
