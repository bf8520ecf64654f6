import shutil

import pytest

from fixtures.toolchains import CURRENT_ICPX, OLDER_ICPX
from tests.support.compiles import CompileDirectory

FAST_COMPILE = {"PRUNER_FAST_COMPILE": "1"}


@pytest.fixture
def directory(tmp_path):
    return CompileDirectory(tmp_path, CURRENT_ICPX)


@pytest.fixture
def older_directory(tmp_path):
    return CompileDirectory(tmp_path, OLDER_ICPX)


@pytest.fixture(scope="session")
def self_tested_cache(tmp_path_factory):
    """A cache with the results of the self-tests for the default options."""
    directory = CompileDirectory(tmp_path_factory.mktemp("self-test"), CURRENT_ICPX)
    directory.write_file("seed.cpp", "int seed;\n")
    assert directory.compile_with_pruner(source="seed.cpp", env=FAST_COMPILE).status == 0
    assert directory.consume_counters()["device_passes_skipped"] == 1
    return directory.cache_directory


@pytest.fixture
def fast_directory(directory, self_tested_cache):
    shutil.copytree(self_tested_cache, directory.cache_directory)
    directory.env |= FAST_COMPILE
    return directory
