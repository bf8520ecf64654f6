"""Tests the extraction of package members."""

import io
import zipfile

import pytest

from pruner.formats.packages import extraction
from pruner.formats.region import Region


@pytest.mark.filterwarnings("error")
def test_duplicate_zip_entries_are_extracted_without_a_python_warning():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zip_file:
        zip_file.writestr("a.so", b"abc")
        zip_file.filelist *= 2
    members = extraction.read_members(
        Region(buffer.getvalue()), "zip", extraction.ExtractionBudget()
    )
    assert [bytes(member.read_content()) for member in members] == [b"abc", b"abc"]
