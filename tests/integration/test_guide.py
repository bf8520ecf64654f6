"""The console examples in the docs produce the documented output."""

import re
import shutil
from pathlib import Path

import pytest

from fixtures.objects import SOURCE_DIRECTORY

ROOT = Path(__file__).parents[2]


def normalize_output(text):
    """Remove times, sizes and column padding from `text`, since they vary between runs."""
    return " ".join(re.sub(r"[\d.]+ (s|B|KiB)\b", "", text).split())


@pytest.mark.parametrize(("page", "project"), [("guide.md", "example"), ("launcher.md", "project")])
def test_console_examples_match_actual_output(build_directory, page, project):
    shutil.copytree(SOURCE_DIRECTORY / project, build_directory.path, dirs_exist_ok=True)
    blocks = "".join(re.findall(r"```console\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S))
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", blocks, re.M)
    script = "".join(f"{command} || exit\necho @@\n" for command, _ in steps)
    outputs = build_directory.run("bash", "-c", script).stdout.split("@@\n")[:-1]
    assert steps
    for (command, expected), actual in zip(steps, outputs, strict=True):
        parts = (re.escape(normalize_output(part)) for part in expected.split("..."))
        assert re.fullmatch(".*".join(parts), normalize_output(actual)), f"{command}\n{actual}"
