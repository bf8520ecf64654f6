"""The links in the docs resolve, and the reference pages list what the code defines."""

import argparse
import importlib
import re
from pathlib import Path

import pytest

from pruner.cli import COMMANDS
from pruner.config import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def read_prose(page):
    """Return the text of `page` without its code blocks, whose comments resemble headings."""
    return re.sub(r"(?ms)^ *```.*?```", "", page.read_text())


def list_anchors(page):
    """Return the anchor that GitHub generates for each heading of `page`."""
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def read_section(page_name, heading):
    text = (ROOT / "docs" / page_name).read_text()
    return text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_readme_links_to_page_whose_source_paths_exist(page):
    assert f"](docs/{page.name})" in (ROOT / "README.md").read_text()
    paths = re.findall(r"`((?:pruner|fixtures|tests)/[\w/.]+)`", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_command_reference_matches_parser(command):
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"pruner.cli.commands.{command}").add_arguments(parser)
    section = read_section("commands.md", f"pruner {command}")
    assert f"```text\npruner {command}" in section
    rows = dict(re.findall(r"(?m)^\| (`-.*?) \| (.*) \|$", section))
    descriptions = {
        option: description
        for usage, description in rows.items()
        for option in re.findall(r"`(-[-\w]+)", usage)
    }
    assert set(descriptions) == {
        name for action in parser._actions for name in action.option_strings
    }
    for action in parser._actions:
        text = descriptions[action.option_strings[0]] if action.option_strings else section
        assert [choice for choice in action.choices or () if f"`{choice}`" not in text] == []


def test_settings_table_lists_every_setting():
    names = re.findall(r"(?m)^\| `(\w+)` \|", read_section("cache-and-settings.md", "Settings"))
    assert sorted(names) == sorted(Settings._fields)
