"""Pins the released names of `pruner.api`.

The names are in a data file, so that renaming an identifier across the tree cannot update them.
"""

import inspect
import json
import re
from pathlib import Path

import pytest

from pruner import api

ROOT = Path(__file__).parents[2]
EXPECTED = json.loads((ROOT / "tests/golden/api.json").read_text())


def test_exported_names():
    assert sorted(api.__all__) == sorted([*EXPECTED["functions"], *EXPECTED["types"]])


@pytest.mark.parametrize("name", EXPECTED["functions"])
def test_parameter_names_and_order(name):
    expected = EXPECTED["functions"][name].split()
    assert list(inspect.signature(getattr(api, name)).parameters)[: len(expected)] == expected


@pytest.mark.parametrize("name", EXPECTED["types"])
def test_attribute_names(name):
    result_type = getattr(api, name)
    assert result_type.__name__ == name
    assert set(EXPECTED["types"][name].split()) <= set(dir(result_type))


def test_every_documented_name_is_pinned():
    page = (ROOT / "docs/python.md").read_text()
    for name, parameters in re.findall(r"`(\w+)\((.*?)\)`", page):
        documented = re.findall(r"(?:^|, )(\w+)", parameters)
        assert documented == EXPECTED["functions"][name].split()[: len(documented)]
    for name, attributes in re.findall(r"^\| `([A-Z]\w+)` \| (.*) \|", page, re.M):
        assert re.findall(r"`(\w+)`", attributes) == EXPECTED["types"][name].split()
