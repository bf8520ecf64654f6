"""Feeds mutations of a real file to a parser."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from pruner.audit.analysis.code import ScanOptions
from pruner.audit.files import inspection
from pruner.formats.region import FormatError, Region

_BOUNDARY_VALUES = [b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\1\0\0\0"]


@st.composite
def mutate_content(draw, content):
    mutated = bytearray(content)
    # Prefer the headers and tables at either end of the file.
    header_offsets = st.integers(-min(3000, len(content)), min(200, len(content) - 1))
    for _ in range(draw(st.integers(1, 6))):
        offset = draw(header_offsets | st.integers(0, len(content) - 1)) % len(content)
        patch = draw(st.sampled_from(_BOUNDARY_VALUES) | st.binary(min_size=1, max_size=4))
        mutated[offset : offset + len(patch)] = patch
    return Region(bytes(mutated[: draw(st.none() | st.integers(0, len(content)))]))


def fuzz_parser(parser, content):
    """Assert that `parser` accepts `content`, and raises only FormatError for its mutants."""

    @given(mutate_content(content))
    def parse_mutants(data):
        with suppress(FormatError):
            parser(data)

    assert parser(Region(content))
    parse_mutants()


def inspect_codes(data):
    return inspection.inspect_file(
        "x", "x", data, ScanOptions(count_barriers=True, find_defects=True, measure_sizes=True)
    ).codes
