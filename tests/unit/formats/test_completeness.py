"""Detection of truncated tool outputs."""

from pathlib import Path

import pytest

from pruner.formats import completeness
from pruner.formats.region import FormatError, Region
from pruner.sycl.ocloc.ocloc_commands import make_tiny_kernel


def test_every_prefix_of_spirv_with_an_entry_point_is_rejected():
    module = make_tiny_kernel().read()
    completeness.validate_code(Region(module))
    # The header, the capabilities and the memory model alone are a valid empty module.
    empty_module_size = 48
    for size in set(range(len(module))) - {empty_module_size}:
        with pytest.raises(FormatError):
            completeness.validate_code(Region(module[:size]))


@pytest.mark.parametrize(
    ("property_size", "symbol_size", "expected"),
    [
        (4095, 512, set()),
        (20, 0, set()),
        (4096, 20, {(1, 4096)}),
        (4096, 8192, {(1, 4096), (2, 8192)}),
    ],
)
def test_block_aligned_files_of_an_image_table_are_ambiguous(property_size, symbol_size, expected):
    Path("table").write_text("[Code|Properties|Symbols]\na.bc|a.prop|a.sym\n")
    Path("a.prop").write_text("\n" * property_size)
    Path("a.sym").write_text("\n" * symbol_size)
    assert completeness.find_ambiguous_sizes("table") == expected
