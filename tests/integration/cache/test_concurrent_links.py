"""Concurrent links share actions and CPUs."""

import os
import signal
import sys

import pytest

from pruner.util.resources import get_cpu_count
from tests.support.build_directory import (
    GPU_AOT,
    PER_KERNEL,
    PRUNER,
    assert_same_images,
    wait_until,
    write_script,
)
from tests.support.concurrency_log import read_max_concurrency

PVC = [GPU_AOT, "-Xs", "-device pvc", PER_KERNEL, "-shared"]
# Runs pruner, and holds its first action lock until the file `resume` exists.
PAUSED_LAUNCHER = """if True:
    import os, sys, pruner.cli
    from pruner.engine.executors.local import LocalExecutor
    run_task = LocalExecutor._run_task
    async def run_after_resume(self, task, queued_count):
        while task.generates_code and not os.path.exists("resume"):
            open("locked", "w").close()
            await self._context.loop.sleep(0.02)
        return await run_task(self, task, queued_count)
    LocalExecutor._run_task = run_after_resume
    sys.exit(pruner.cli.main())
"""


def start_link(build_directory, name, *args, program=(PRUNER,), **options):
    return build_directory.start(*program, "icpx", "-fsycl", *args, "-o", name, **options)


def wait_for_success(*links):
    for link in links:
        assert (link.communicate(timeout=300)[1], link.returncode) == ("", 0)


def start_paused_link(build_directory, *args):
    link = start_link(
        build_directory, "first", *args, program=(sys.executable, "-c", PAUSED_LAUNCHER)
    )
    wait_until((build_directory / "locked").exists)
    return link


@pytest.mark.parametrize("device", ["pvc", "pvc,bmg-g21"])
def test_shared_image_is_compiled_once(build_directory, device):
    common = [
        GPU_AOT,
        "-Xs",
        f"-device {device}",
        PER_KERNEL,
        "-shared",
        build_directory.compile_minimal_kernel(1, GPU_AOT, kernels=3),
    ]
    unique_units = [
        build_directory.compile_minimal_kernel(number, GPU_AOT) for number in (10, 11, 12)
    ]
    wait_for_success(
        *[start_link(build_directory, f"{unit}.so", *common, unit) for unit in unique_units]
    )
    assert build_directory.consume_stats()["back_end_jobs"] == 6 * len(device.split(","))
    build_directory.link_with_stock(*common, unique_units[-1])
    assert_same_images(build_directory / "stock", build_directory / f"{unique_units[-1]}.so")


def test_link_runs_other_actions_while_waiting_for_locked_one(build_directory):
    shared = build_directory.compile_minimal_kernel(1, GPU_AOT)
    unique = build_directory.compile_minimal_kernel(2, GPU_AOT)
    first = start_paused_link(build_directory, *PVC, shared)
    second = start_link(build_directory, "second", *PVC, shared, unique, env={"PRUNER_JOBS": "4"})
    wait_until(
        lambda: any(
            b"BareILi2E" in path.read_bytes() and b".ze_info" in path.read_bytes()
            for path in build_directory.cache_directory.glob("*/*.pruner")
        )
    )
    assert second.poll() is None
    (build_directory / "resume").touch()
    wait_for_success(first, second)
    stats = build_directory.consume_stats()
    assert stats["back_end_jobs"] == 2 and stats["jobs_left_to_other_links"] > 0


@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"]
)
def test_killed_or_stopped_link_does_not_block_others(build_directory, signal_number):
    args = [*PVC, build_directory.compile_minimal_kernel(1, GPU_AOT, kernels=get_cpu_count() + 1)]
    first = start_paused_link(build_directory, *args)
    try:
        first.send_signal(signal_number)
        wait_for_success(start_link(build_directory, "second", *args))
    finally:
        first.kill()
        first.communicate()
    assert build_directory.consume_stats()["back_end_jobs"] == get_cpu_count() + 1


def mock_sleeping_ocloc(build_directory):
    write_script(
        build_directory / "bin/ocloc", 'echo 1 >> log; sleep 0.5; echo -1 >> log; cp "$4" "$2"'
    )
    build_directory.env["PATH"] = f"{build_directory / 'bin'}:{build_directory.env['PATH']}"
    return [*PVC, build_directory.compile_minimal_kernel(1, GPU_AOT, kernels=3)]


def test_concurrent_links_share_cpu_limit(build_directory):
    args, cpu = mock_sleeping_ocloc(build_directory), str(min(os.sched_getaffinity(0)))
    links = [
        start_link(build_directory, f"{n}.so", *args, program=("taskset", "-c", cpu, PRUNER))
        for n in range(3)
    ]
    assert [link.communicate(timeout=300) and link.returncode for link in links] == [0] * 3
    assert (
        read_max_concurrency(build_directory / "log") == 1
        and len((build_directory / "log").read_text().split()) == 18
    )


def test_links_succeed_when_lock_file_cannot_be_opened(build_directory):
    build_directory.cache_directory.mkdir(0o700)
    (build_directory.cache_directory / f"pruner-peers-{os.uname().nodename}.lock").mkdir()
    args = [*PVC, build_directory.compile_minimal_kernel(1, GPU_AOT)]
    wait_for_success(*[start_link(build_directory, name, *args) for name in ("one", "two")])
    assert_same_images(build_directory / "one", build_directory / "two")


def test_stopped_tool_does_not_block_other_links(build_directory):
    args = [*PVC, build_directory.compile_minimal_kernel(1, GPU_AOT, kernels=2)]
    write_script(
        build_directory / "bin/ocloc", 'mkdir stopped 2>/dev/null && kill -STOP $$; cp "$4" "$2"'
    )
    build_directory.env["PATH"] = f"{build_directory / 'bin'}:{build_directory.env['PATH']}"
    program = ("taskset", "-c", str(min(os.sched_getaffinity(0))), PRUNER)
    with start_link(build_directory, "first", *args, program=program) as first:
        try:
            wait_until((build_directory / "stopped").exists)
            stderr = build_directory.run(*program, "icpx", "-fsycl", *args, "-o", "second").stderr
            assert stderr.count(f"not waiting for the concurrent link with pid {first.pid}:") == 1
            assert first.poll() is None
        finally:
            first.terminate()
