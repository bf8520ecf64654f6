"""Allocations whose usable CPUs and nodes differ from what scontrol lists for the job."""

import pytest

from fixtures import slurm
from fixtures.toolchains import CURRENT_ICPX
from tests.support.build_directory import BuildDirectory, wait_until
from tests.support.slurm_links import ALL_HOSTS, LOCAL, SlurmBuild


@pytest.fixture
def create_build(tmp_path, stock_images):
    builds = []

    def create_tracked_build(cluster, variables):
        builds.append(
            SlurmBuild(BuildDirectory(tmp_path, CURRENT_ICPX), cluster, variables, stock_images)
        )
        return builds[-1]

    yield create_tracked_build
    for slurm_build in builds:
        slurm_build.terminate_links()


@pytest.mark.parametrize(
    ("cpus", "options", "usable_cpus"),
    [(4, [], 4), (4, ["--threads-per-core=1"], 2), (2, [], 2)],
    ids=["every thread", "one thread for each core", "a core counts as one CPU"],
)
def test_step_requests_only_usable_threads(create_build, cpus, options, usable_cpus):
    with (
        slurm.start_cluster(
            1, cpus, node_topology="Sockets=1 CoresPerSocket=2 ThreadsPerCore=2"
        ) as cluster,
        cluster.allocate_nodes("--exclusive", "--mem=3000M", *options) as variables,
    ):
        slurm_build = create_build(cluster, variables)
        slurm_build.close_gates(*ALL_HOSTS)
        slurm_build.start_link()
        wait_until(
            lambda: (
                len(slurm_build.read_started_jobs("node1")) >= usable_cpus
                or slurm_build.read_warnings()
            ),
            120,
        )
        assert (
            not slurm_build.read_warnings()
            and len(slurm_build.read_started_jobs("node1")) == usable_cpus
        )
        assert "mem=3000M" in cluster.run_command("scontrol", "show", "step")
        slurm_build.finish_and_verify()
        assert slurm_build.get_used_nodes() == {"node1"} and not slurm_build.read_warnings()


def test_all_heterogeneous_job_components_are_used(create_build, cluster):
    components = ["--nodelist=node1", "--mem=700M", ":", "--nodelist=node2", "-c2", "--mem=1600M"]
    with cluster.allocate_nodes(*components) as variables:
        slurm_build = create_build(cluster, variables)
        slurm_build.start_blocked_link()
        steps = cluster.run_command("scontrol", "show", "step")
        assert "TRES=cpu=1,mem=700M," in steps and "TRES=cpu=2,mem=1600M," in steps
        slurm_build.finish_and_verify()
        assert (
            slurm_build.get_used_nodes() == {"node1", "node2"} and not slurm_build.read_warnings()
        )


def test_array_task_uses_only_its_own_nodes(create_build, cluster):
    array_options = [
        "--array=0-1",
        "--exclusive",
        f"--output={cluster.directory}/%a.out",
        "--wrap=sleep 600",
    ]
    job_id = cluster.run_command(
        "sbatch", "--parsable", "--job-name=a JobState=PENDING", *array_options
    ).strip()
    wait_until(
        lambda: cluster.run_command("squeue", "--noheader", "--format=%t").split() == ["R", "R"]
    )
    listing = cluster.run_command("squeue", "--noheader", "--format=%A %N").splitlines()
    # One task has the ID of the whole array, for which scontrol lists all tasks.
    task_node = dict(line.split() for line in listing)[job_id]
    slurm_build = create_build(cluster, {"SLURM_JOB_ID": job_id})
    slurm_build.close_gates(*ALL_HOSTS)
    slurm_build.start_link()
    slurm_build.wait_for_jobs_on(LOCAL, task_node)
    slurm_build.finish_and_verify()
    assert slurm_build.get_used_nodes() == {task_node} and not slurm_build.read_warnings()
    assert slurm_build.build_directory.consume_stats()["cluster_steps"] == 1
