"""Misspelled target names get a suggestion, and NVIDIA's families are complete."""

import pytest

from pruner.targets.target_names import can_run_on, expand_device_pattern, find_nearest_target


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("sm90", "sm_90"),
        ("gfx9a:xnack+", "gfx90a:xnack+"),
        ("PVC", "pvc"),
        ("bmg-g211", "bmg_g21"),
        ("nvptx", "nvptx64"),
        ("intel_gpu_pcv", "intel_gpu_pvc"),
        ("zzzz", None),
    ],
)
def test_unknown_target_gets_nearest_name(pattern, expected):
    assert find_nearest_target(pattern) == expected


@pytest.mark.parametrize(
    "pattern",
    ["sm_8*", "sm_87", "sm_90a", "gfx90a:xnack-", "gfx11", "dg2", "12.55.8", "nvptx64-nvidia-cuda"],
)
def test_known_target_gets_no_suggestion(pattern):
    assert find_nearest_target(pattern) is None


def test_sm_107_is_in_sm_100_family():
    assert expand_device_pattern("sm_100f") == ["sm_100", "sm_103", "sm_107"]
    assert can_run_on("nvptx64-sm_103f", "sm_107")
    assert not can_run_on("nvptx64-sm_107", "sm_103")
