import pytest

from fixtures import slurm
from fixtures.toolchains import CURRENT_ICPX
from tests.support.build_directory import BuildDirectory, read_kernel_images
from tests.support.slurm_links import GPU_FLAGS, SlurmBuild, compile_minimal_kernels


@pytest.fixture(scope="session")
def stock_images(tmp_path_factory):
    build_directory = BuildDirectory(tmp_path_factory.mktemp("stock"), CURRENT_ICPX)
    build_directory.link_with_stock(*GPU_FLAGS, *compile_minimal_kernels())
    return read_kernel_images(build_directory / "stock")


@pytest.fixture
def cluster():
    with slurm.start_cluster(node_count=2, cpus_per_node=2) as test_cluster:
        yield test_cluster


@pytest.fixture
def slurm_build(tmp_path, cluster, stock_images):
    (root := tmp_path / "my büild").mkdir()
    with cluster.allocate_nodes("--nodes=2", "--exclusive", "--no-kill") as variables:
        build = SlurmBuild(BuildDirectory(root, CURRENT_ICPX), cluster, variables, stock_images)
        yield build
        build.terminate_links()
