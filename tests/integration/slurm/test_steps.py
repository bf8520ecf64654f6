"""Which jobs run on the cluster, and how pruner reports them."""

import os
import pty
import re
import time

import pytest

from fixtures.objects import compile_sample
from fixtures.slurm import MEGABYTES_PER_CPU
from fixtures.toolchains import CURRENT_ICPX
from tests.support.build_directory import (
    CPU_AOT,
    NO_RDC,
    PRUNER,
    read_kernel_images,
    wait_until,
    write_script,
)
from tests.support.kernels import GEN
from tests.support.slurm_links import (
    ALL_HOSTS,
    GPU_FLAGS,
    KERNEL_COUNT,
    LOCAL,
    PER_KERNEL,
    compile_minimal_kernels,
)

# Longer than the time for which ready jobs wait before a link starts a step.
STEP_THRESHOLD_SECONDS = 1


def test_cold_link_uses_one_step_per_node_and_warm_link_none(slurm_build):
    build_directory = slurm_build.build_directory
    slurm_build.configure_node("node1", prolog="echo print Welcome to node1")
    slurm_build.start_blocked_link(
        env={"SLURM_NTASKS": "4", "SLURM_LABELIO": "1", "SLURM_EXPORT_ENV": "NONE"}
    )
    steps = slurm_build.cluster.run_command("scontrol", "show", "step")
    assert steps.count(f"TRES=cpu=2,mem={2 * MEGABYTES_PER_CPU}M,node=1") == 2
    slurm_build.open_gates(*slurm_build.cluster.nodes)
    wait_until(lambda: not slurm_build.cluster.list_steps())
    slurm_build.finish_and_verify()

    assert not slurm_build.read_warnings() and not slurm_build.list_leaked_resources()
    assert {pair for pair in slurm_build.read_job_locations() if pair[1]} == {
        ("ocloc", "node1"),
        ("ocloc", "node2"),
    }
    for node in slurm_build.cluster.nodes:
        assert all(
            path.startswith(f"{build_directory.root / node}/")
            for _, path in slurm_build.read_started_jobs(node)
        )
    # An output that happens to end on a block boundary is generated twice.
    remote_job_count = len(
        slurm_build.read_started_jobs("node1") + slurm_build.read_started_jobs("node2")
    )
    assert remote_job_count >= KERNEL_COUNT - 1 and len(slurm_build.read_started_jobs(LOCAL)) <= 2
    assert re.search(
        rf"jobs run on the cluster +{remote_job_count}\n",
        build_directory.run_pruner("stats").stdout,
    )
    assert 2 <= build_directory.consume_stats()["cluster_steps"] <= KERNEL_COUNT // 2

    slurm_build.start_link()
    slurm_build.finish_and_verify()
    stats = build_directory.consume_stats()
    assert stats["hits"] and not stats["jobs"] and not stats["cluster_steps"]


def test_fat_binary_combines_remotely_compiled_devices(slurm_build):
    link = [*PER_KERNEL, NO_RDC, GEN, "-Xs", "-device pvc,bmg-g21", *compile_minimal_kernels(3)]
    slurm_build.build_directory.link_with_stock(*link)
    slurm_build.close_gates(LOCAL)
    slurm_build.start_link(*link)
    wait_until(
        lambda: slurm_build.read_started_jobs("node1") + slurm_build.read_started_jobs("node2"), 120
    )
    slurm_build.finish_and_verify(stock="stock")
    assert slurm_build.get_used_nodes()


def test_small_images_use_persistent_ocloc_workers_on_nodes(slurm_build):
    image_count = 56
    unit = compile_sample(
        CURRENT_ICPX, "graded", "-DROUNDS=1", f"-DCOPIES={image_count}", "-fsycl", GEN
    )
    slurm_build.build_directory.link_with_stock(*GPU_FLAGS, unit)
    slurm_build.start_blocked_link(*GPU_FLAGS, unit)
    slurm_build.open_gates(*slurm_build.cluster.nodes)
    wait_until(lambda: not slurm_build.cluster.list_steps(), 120)
    slurm_build.finish_and_verify(stock="stock")
    process_count = len(
        slurm_build.read_started_jobs("node1") + slurm_build.read_started_jobs("node2")
    )
    assert (
        process_count
        < image_count - 1
        <= slurm_build.build_directory.consume_stats()["cluster_jobs"]
    )


def test_cpu_aot_excludes_node_with_different_cpu(slurm_build):
    build_directory = slurm_build.build_directory
    link = [
        CPU_AOT,
        PER_KERNEL[1],
        *build_directory.compile_program(CPU_AOT),
        *compile_minimal_kernels(5, CPU_AOT),
    ]
    build_directory.link_with_stock(*link)
    (build_directory / "cpuinfo").write_text("vendor_id : Other\n")
    slurm_build.configure_node("node1", CPUINFO=build_directory / "cpuinfo")
    slurm_build.close_gates(*ALL_HOSTS)
    slurm_build.start_link(*link)
    slurm_build.wait_for_jobs_on("node2")
    slurm_build.wait_for_warning("node1")
    slurm_build.finish_and_verify(stock="stock")
    assert slurm_build.read_warnings() == [
        "node node1 excluded: opencl-aot would compile for a different CPU"
    ]
    assert slurm_build.get_used_nodes() == {"node2"}
    assert (
        "sine: 909"
        in build_directory.run_and_compare_with_lean()
        == build_directory.run_program("stock")
    )


def test_link_runs_locally_while_allocation_is_busy(slurm_build):
    slurm_build.start_blocked_link(out="first")
    (second_gates := slurm_build.build_directory.root / "other gates").mkdir()
    (second_gates / "local.closed").touch()
    slurm_build.start_link(env={"GATES": str(second_gates), "PRUNER_CACHE": "0"}, out="second")
    slurm_build.start_link(
        env={"GATES": str(slurm_build.build_directory.root), "PRUNER_CACHE": "0"}, out="third"
    )
    assert slurm_build.links["third"].wait(120) == 0 and not slurm_build.get_used_nodes()

    slurm_build.finish_and_verify("first")
    wait_until(lambda: list(second_gates.glob("node*.log")), 120)
    (second_gates / "local.closed").unlink()
    slurm_build.finish_and_verify("second")
    slurm_build.finish_and_verify("third")
    assert not slurm_build.list_leaked_resources()


def test_sbatch_node_is_reserved_for_local_slots(slurm_build):
    build_directory, cluster = slurm_build.build_directory, slurm_build.cluster
    cluster.cancel_jobs()
    slurm_build.close_gates("node1")
    gate = slurm_build.env.pop("LD_PRELOAD")
    del slurm_build.env["SLURM_JOB_ID"]
    write_script(build_directory / "build.sh", f'LD_PRELOAD={gate} "$@"')
    slurm_build.start_link(prefix_argv=["sbatch", "--nodes=2", "--exclusive", "build.sh"])
    slurm_build.wait_for_jobs_on("node1", "node2")
    slurm_build.open_gates()
    wait_until(lambda: not cluster.run_command("squeue", "--noheader"), 120)
    slurm_build.finish_and_verify()
    assert "node2" in slurm_build.get_used_nodes()
    assert len(os.sched_getaffinity(0)) < 2 or slurm_build.get_used_nodes() == {"node2"}


def test_partial_node_allocation_is_used(slurm_build):
    slurm_build.cluster.cancel_jobs()
    del slurm_build.env["SLURM_JOB_ID"]
    gate = f"LD_PRELOAD={slurm_build.env.pop('LD_PRELOAD')}"
    slurm_build.start_blocked_link(
        prefix_argv=["salloc", "--nodes=2", "--ntasks-per-node=1", "--mem=700M", "env", gate]
    )
    assert (
        slurm_build.cluster.run_command("scontrol", "show", "step").count("TRES=cpu=1,mem=700M,")
        == 2
    )
    slurm_build.finish_and_verify()
    assert slurm_build.get_used_nodes() == set(slurm_build.cluster.nodes)


def test_job_exceeding_step_memory_runs_locally(slurm_build):
    slurm_build.cluster.cancel_jobs()
    with slurm_build.cluster.allocate_nodes("--nodes=2", "--mem=100M") as variables:
        slurm_build.close_gates(LOCAL)
        slurm_build.start_link(env=variables)
        slurm_build.wait_for_jobs_on(LOCAL)
        time.sleep(STEP_THRESHOLD_SECONDS)
        slurm_build.finish_and_verify()
        assert (
            not slurm_build.get_used_nodes()
            and not slurm_build.cluster.list_steps()
            and not slurm_build.read_warnings()
        )


def test_progress_line_shows_node_count(slurm_build):
    primary_fd, secondary_fd = pty.openpty()
    slurm_build.start_blocked_link(stderr=secondary_fd, env={"TERM": "xterm"})
    os.close(secondary_fd)
    output = b""
    while b"on this and 2 other nodes" not in output:
        output += os.read(primary_fd, 1000)
    slurm_build.finish_and_verify()
    os.close(primary_fd)


@pytest.mark.parametrize("cause", ["the setting is off", "no key covers the tool"])
def test_no_step_starts_when_disabled_or_uncacheable(slurm_build, cause):
    write_script(
        slurm_build.build_directory / "bin/ocloc",
        f'exec {slurm_build.build_directory.compiler.ocloc.program} "$@"',
    )
    path = f"{slurm_build.build_directory / 'bin'}:{slurm_build.build_directory.env['PATH']}"
    slurm_build.close_gates(LOCAL)
    slurm_build.start_link(env={"PRUNER_CLUSTER": ""} if "off" in cause else {"PATH": path})
    slurm_build.wait_for_jobs_on(LOCAL)
    time.sleep(STEP_THRESHOLD_SECONDS)
    slurm_build.finish_and_verify()
    stats = slurm_build.build_directory.consume_stats()
    assert stats["back_end_jobs"] == KERNEL_COUNT and not stats["cluster_steps"]
    uncached = ["device jobs were not cached"] * ("no key" in cause)
    assert [warning.partition(":")[0] for warning in slurm_build.read_warnings()] == uncached


def test_no_step_starts_without_queued_jobs(slurm_build):
    slurm_build.close_gates(LOCAL)
    link = slurm_build.start_link(*GPU_FLAGS, *compile_minimal_kernels(1))
    slurm_build.wait_for_jobs_on(LOCAL)
    time.sleep(STEP_THRESHOLD_SECONDS)
    slurm_build.open_gates()
    assert link.wait(120) == 0
    stats = slurm_build.build_directory.consume_stats()
    assert stats["back_end_jobs"] == 1 and not stats["cluster_steps"]


def test_link_outside_allocation_warns_once(build_directory, stock_images):
    env = {"PRUNER_CLUSTER": "slurm", "SLURM_JOB_ID": ""}
    stderr = build_directory.link_with_pruner(
        *GPU_FLAGS, *compile_minimal_kernels(), env=env
    ).stderr
    assert stderr == "pruner: warning: cluster=slurm is ignored: not in a Slurm allocation\n"
    assert read_kernel_images(build_directory / "pruned") == stock_images


def test_config_shows_the_cluster(build_directory):
    env = {"PRUNER_CLUSTER": "slurm", "SLURM_JOB_ID": "42"}
    assert "Slurm allocation: job 42" in build_directory.run_pruner("config", env=env).stdout
    output = build_directory.read_json_report("config", env=env)
    assert output["slurm_job"] == "42" and output["settings"]["cluster"]["value"] == "slurm"
    result = build_directory.run(PRUNER, "config", env={"PRUNER_CLUSTER": "pbs"}, status=2)
    assert "expected slurm or none" in result.stderr
