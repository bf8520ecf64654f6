"""Credentials in a pass-through command's environment and in the output of `config`."""

import json
import os
import subprocess

import pytest

from tests.support.build_directory import PRUNER

URL = "https://cache.example.org/pruner"


def run_pruner(home, *args, **settings):
    env = {f"PRUNER_{name.upper()}": value for name, value in settings.items()}
    env |= {"PATH": os.environ["PATH"], "HOME": str(home)}
    return subprocess.check_output([PRUNER, *args], env=env, text=True)


@pytest.mark.parametrize(
    ("settings", "inherited"),
    [
        ({"shared": URL}, [f"PRUNER_SHARED={URL}"]),
        ({"shared": "/a@b", "shared_token": "secret"}, ["PRUNER_SHARED=/a@b"]),
        ({"shared": URL, "shared_token": "secret"}, []),
        ({"shared": f"{URL}?sig=secret"}, []),
        ({"shared": "https://me:secret@example.org", "disable": "1"}, ["PRUNER_DISABLE=1"]),
    ],
)
def test_command_inherits_no_credential(tmp_path, settings, inherited):
    lines = run_pruner(tmp_path, "env", **settings).splitlines()
    assert [line for line in lines if line.startswith("PRUNER_")] == inherited


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:secret@example.org/?sig=secret", "https://(hidden)@example.org/?(hidden)"),
        ("https://example.org/?user=me@example.org&sig=secret", "https://(hidden)"),
    ],
)
def test_config_reports_removed_url_with_secrets_redacted(tmp_path, url, expected):
    report = json.loads(run_pruner(tmp_path, "config", "--format", "json", shared=url))
    assert report["settings"]["shared"] == {"value": expected, "origin": "PRUNER_SHARED"}
