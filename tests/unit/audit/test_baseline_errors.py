"""The error for a damaged baseline names the entry and the key."""

import json

import pytest

from pruner.audit.rules.baseline import apply_baseline
from pruner.audit.rules.findings import Report
from pruner.config import SettingsError

ENTRY = {"location": "k.o", "rule": "device-code", "subject": "spir64", "amount": 1}


def serialize_baseline(second_entry):
    return json.dumps({"version": 1, "findings": [ENTRY, second_entry]}).encode()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (serialize_baseline({"location": "k.o"}), "entry 2 of 'findings': missing key 'rule'"),
        (serialize_baseline(7), "entry 2 of 'findings': expected an object with key 'location'"),
        (
            serialize_baseline(ENTRY | {"amount": "many"}),
            "entry 2 of 'findings': key 'amount': expected an integer, got \"many\"",
        ),
        (
            serialize_baseline(ENTRY | {"subject": None}),
            "entry 2 of 'findings': key 'subject': expected a string, got null",
        ),
        (b'{"version": 1, "findings": 3}', "top level: key 'findings': expected an array, got 3"),
        (b"[]", "top level: expected an object with key 'version'"),
        (b'{"version": 1,\n<<<<<<<', "invalid JSON at line 2, column 1"),
        (b'{"\xff": 1}', "invalid utf-8 at byte 2"),
    ],
)
def test_damaged_baseline_error_names_entry_and_key(tmp_path, content, expected):
    path = tmp_path / "baseline.json"
    path.write_bytes(content)
    with pytest.raises(SettingsError) as error:
        apply_baseline(Report((), (), ()), str(path))
    assert str(error.value) == f"{path}: not a baseline: {expected}"
