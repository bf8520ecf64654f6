import pytest


@pytest.fixture
def build_directory(clang_build_directory):
    return clang_build_directory
