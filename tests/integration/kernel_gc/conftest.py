import pytest

from fixtures.toolchains import CURRENT_ICPX, OLDER_ICPX
from tests.support.lean_project import LeanProject


@pytest.fixture
def project(tmp_path):
    return LeanProject(tmp_path, CURRENT_ICPX)


@pytest.fixture(params=[CURRENT_ICPX, OLDER_ICPX], ids=lambda compiler: compiler.name)
def each_project(request, tmp_path):
    """Parametrize a test over the current and the older icpx release."""
    return LeanProject(tmp_path, request.param)


@pytest.fixture
def objects(project):
    """The objects of a program with the kernels `Live` and `Dead`."""
    return [project.compile_caller("main", "use_Live"), project.compile_kernels("Live", "Dead")]
