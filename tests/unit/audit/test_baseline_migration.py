"""Baselines from earlier releases are converted to the current target names when loaded."""

import json

import pytest

from pruner.audit.rules import baseline
from pruner.audit.rules.findings import Finding, Report


@pytest.mark.parametrize(
    ("rule", "stored_subject", "subject", "is_covered"),
    [
        ("device-code", "amdgcn-gfx11", "amdgcn-gfx11-generic", True),
        ("sub-group-size", "amdgcn-gfx10-3 _ZTS1K", "amdgcn-gfx10-3-generic _ZTS1K", True),
        ("empty-image", "spir64_gen-12.60.7", "spir64_gen-pvc", True),
        ("device-code", "amdgcn-gfx11", "amdgcn-gfx12-generic", False),
        # The subject of this rule is the user's own pattern.
        ("target-missing", "amdgcn-gfx11", "amdgcn-gfx11", True),
    ],
)
def test_stored_subjects_are_migrated(tmp_path, rule, stored_subject, subject, is_covered):
    path, file = tmp_path / "known.json", str(tmp_path / "k.so")
    entry = {"location": "k.so", "rule": rule, "subject": stored_subject, "amount": 1}
    path.write_text(json.dumps({"version": 1, "findings": [entry]}))
    report = Report((Finding(rule, "error", file, file, subject, ""),), (), (file,))
    assert baseline.apply_baseline(report, str(path)).in_baseline == int(is_covered)
