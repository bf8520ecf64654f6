"""The errors for JSON files that are not traces."""

import pytest

from pruner.engine.trace_analysis import read_traces
from pruner.formats.region import FormatError


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *((text, "'traceEvents' is missing or invalid") for text in ("[]", "{}", "null", "1")),
        ("{\n", "invalid JSON at line 2"),
    ],
)
def test_error_names_file_and_cause(tmp_path, content, cause):
    (tmp_path / "other.json").write_text(content)
    with pytest.raises(FormatError, match=rf"other\.json: not a pruner trace: .*{cause}$"):
        read_traces(str(tmp_path))
