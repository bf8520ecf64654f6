"""Commands that occur in the builds of large projects."""

import pytest

from tests.support.build_directory import GPU_AOT, write_script

FP64_KERNEL_SOURCE = """
template <class Name, class Body> [[clang::sycl_kernel]] void kernel(const Body &body) { body(); }
void scale(double *value) { kernel<class Scale>([=] { *value *= FACTOR; }); }
"""


def test_failure_for_device_list_is_reported_without_fallback(
    build_directory,
):
    (build_directory / "scale.cpp").write_text(FP64_KERNEL_SOURCE)
    args = [GPU_AOT, "-Xs", "-device acm-g10,tgllp", "-fsycl-link", "scale.o"]
    # The second link needs no ocloc self-test, so it fails before the cache has stored its SPIR-V.
    for factor in ("1.37", "2.41"):
        build_directory.run("icpx", "-fsycl", GPU_AOT, f"-DFACTOR={factor}", "-c", "scale.cpp")
        result = build_directory.link_with_pruner(*args, status=None)
        assert result.returncode and "ocloc for acm-g10,tgllp failed" in result.stderr
        assert not build_directory.consume_stats()["fallbacks"]
    assert len(list(build_directory.temporary_directory.glob("pruner-failed-*/*.spv"))) == 2


@pytest.mark.parametrize("query", ["-show", "-link_info", "-compile-info", "--showme:link"])
def test_mpi_wrapper_query_is_not_a_fallback(build_directory, query):
    wrapper = write_script(build_directory / "mpiicpx", 'shift; echo icpx "$@" -lmpi')
    result = build_directory.run_pruner(wrapper, query, "-fsycl", "main.o")
    assert (result.stdout, result.stderr) == ("icpx -fsycl main.o -lmpi\n", "")
    assert not build_directory.consume_stats()["fallbacks"]
