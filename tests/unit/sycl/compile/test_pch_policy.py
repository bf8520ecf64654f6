import pytest

from pruner.sycl.compile import integration
from pruner.sycl.compile.pch_usage import choose_prefix
from pruner.sycl.compile.prefixes import Prefix

SMALL, MEDIUM, LARGE = (Prefix(0, size, str(size), False) for size in (10, 70, 100))
HEADER = b"""#include <sycl/detail/kernel_desc.hpp>
// Forward declarations of templated kernel function types:
struct Name;
__SYCL_DLL_LOCAL const char *name = "TEXT";
#ifndef NDEBUG
#endif
"""


@pytest.mark.parametrize(
    ("miss_counts", "precompiled_size", "expected"),
    [
        ({SMALL: 1, MEDIUM: 1, LARGE: 1}, 0, None),
        ({SMALL: 2, MEDIUM: 2, LARGE: 2}, 0, MEDIUM),
        ({SMALL: 2, MEDIUM: 1, LARGE: 1}, 0, SMALL),
        ({LARGE: 6}, 70, None),
        ({LARGE: 7}, 70, LARGE),
    ],
)
def test_prefix_is_chosen_once_its_pch_would_have_paid(miss_counts, precompiled_size, expected):
    assert choose_prefix(list(miss_counts.items()), precompiled_size, 20, False) == expected


@pytest.mark.parametrize(("miss_count", "expected"), [(9, None), (10, SMALL)])
def test_small_prefix_must_also_pay_for_the_test_of_a_large_unit(miss_count, expected):
    assert choose_prefix([(SMALL, miss_count)], 0, 100, False) == expected


@pytest.mark.parametrize(("miss_count", "expected"), [(7, None), (8, LARGE)])
def test_variant_of_a_precompiled_prefix_needs_more_misses(miss_count, expected):
    assert choose_prefix([(LARGE, miss_count)], 0, 100, True) == expected


@pytest.mark.parametrize(
    ("macro", "expected"),
    [(b"NDEBUG", False), (b"Name", False), (b"TEXT", True), (b"__SYCL_DLL_LOCAL", True)],
)
def test_macro_of_the_prefix_must_not_change_the_integration_header(macro, expected):
    assert integration.can_follow_prefix(HEADER, {macro}) is expected


def test_header_that_registers_device_globals_stays_first():
    assert not integration.can_follow_prefix(
        HEADER + b"__sycl_device_global_registration x;", set()
    )
