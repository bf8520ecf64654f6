import pytest
from hypothesis import HealthCheck, settings

from fixtures.toolchains import CLANG, CURRENT_ICPX, ICPX_WITH_OCLOC_22, OLDER_ICPX
from tests.support.build_directory import BuildDirectory

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=120,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


@pytest.fixture
def build_directory(tmp_path):
    return BuildDirectory(tmp_path, CURRENT_ICPX)


@pytest.fixture
def older_build_directory(tmp_path):
    return BuildDirectory(tmp_path, OLDER_ICPX)


@pytest.fixture
def old_ocloc_build_directory(tmp_path):
    (tmp_path / "old").mkdir()
    return BuildDirectory(tmp_path / "old", ICPX_WITH_OCLOC_22)


@pytest.fixture(params=[CURRENT_ICPX, OLDER_ICPX], ids=lambda compiler: compiler.name)
def each_build_directory(request, tmp_path):
    """Parametrize a test over the current and the older icpx release."""
    return BuildDirectory(tmp_path, request.param)


@pytest.fixture
def clang_toolchain():
    return CLANG


@pytest.fixture
def clang_build_directory(tmp_path, clang_toolchain):
    build_directory = BuildDirectory(tmp_path, clang_toolchain)
    # Only the host linker in clang's sysroot finds the dependencies of the GPU runtimes.
    build_directory.env["PATH"] = f"{clang_toolchain.sysroot}/usr/bin:{build_directory.env['PATH']}"
    return build_directory
