"""Counting the distinct barrier sequences of a kernel."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pruner import api
from pruner.audit.analysis.barriers import MAX_SEQUENCE_COUNT, count_barrier_sequences
from pruner.formats.device.cfg import BARRIER, BasicBlock
from tests.support import samples


def get_sequence_count(path):
    (unit,) = api.scan([path], count_barriers=True).units
    return unit.codes[0].kernels[0].barrier_sequences


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("STRAIGHT", 1),
        ("BRANCHY", 1),
        ("EARLY_EXIT", 7),
        ("CONDITIONAL", 64),
        ("CALLED", 64),
        ("LOOPS", 64),
    ],
)
def test_bitcode_and_spirv_have_same_count(build_directory, shape, expected):
    path = samples.compile_barriers(shape, 6)
    build_directory.run(
        build_directory.compiler.get_tool_path("llvm-spirv"),
        "--spirv-ext=+all",
        path,
        "-o",
        "kernel.spv",
    )
    assert (get_sequence_count(path), get_sequence_count(build_directory / "kernel.spv")) == (
        expected,
        expected,
    )


def test_sycl_payload_and_image_have_same_count(build_directory):
    build_directory.link_with_pruner("-shared", build_directory.compile_sycl_object("groups"))
    assert (
        get_sequence_count(build_directory / "groups.o"),
        get_sequence_count(build_directory / "pruned"),
    ) == (1, 1)


@given(
    st.lists(
        st.tuples(st.booleans(), st.sets(st.integers(1, 3), max_size=2)), min_size=1, max_size=9
    )
)
def test_count_matches_path_enumeration(shape):
    blocks = {
        str(index): BasicBlock(
            [BARRIER] * has_barrier,
            [str(index + offset) for offset in offsets if index + offset < len(shape)],
        )
        for index, (has_barrier, offsets) in enumerate(shape)
    }

    def enumerate_sequences(label):
        prefix = (label,) * len(blocks[label].callees)
        return {
            prefix + suffix
            for successor in blocks[label].successors
            for suffix in enumerate_sequences(successor)
        } or {prefix}

    assert count_barrier_sequences({"k": blocks}, ["k"]) == {"k": len(enumerate_sequences("0"))}


def test_count_terminates_for_long_recursive_function():
    blocks = {}
    for n in range(3000):
        blocks[f"if{n}"] = BasicBlock(["k"], [f"then{n}", f"if{n + 1}"])
        blocks[f"then{n}"] = BasicBlock([BARRIER], [f"if{n + 1}"])
    assert count_barrier_sequences({"k": blocks}, ["k"]) == {"k": MAX_SEQUENCE_COUNT}
