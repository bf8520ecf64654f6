"""Grouped tables, on a terminal and in a pipe."""

import json
import os
import pty
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pruner.cli import parser
from pruner.cli.render import text
from pruner.cli.render.abbreviation import abbreviate_names
from tests.support import packages
from tests.support.build_directory import PRUNER

LONG_NAMESPACE = "a_namespace_with_a_long_name"


def generate_ptx(**kernels):
    """Return PTX with instances of `Scan` and with `fill`. `kernels` gives instruction counts."""
    namespace = f"{len(LONG_NAMESPACE)}{LONG_NAMESPACE}"
    scan = f"_ZTSN{namespace}4ScanI%sN{namespace}4TailEEE"
    entries = (
        f".entry {'_Z4fillv' if name == 'fill' else scan % name}()\n{{\n{'ret;' * count}\n}}\n"
        for name, count in kernels.items()
    )
    return f".version 8.0\n.target sm_80\n{''.join(entries)}".encode()


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    members = {
        "a.ptx": generate_ptx(i=300, l=200, fill=100),
        "b.ptx": generate_ptx(f=50),
        "c.ptx": generate_ptx(fill=10),
    }
    return packages.write_package(tmp_path / "old.whl", members).name


def run_command(capsys, *args, status=0):
    assert parser.dispatch_command(list(args)) == status
    return capsys.readouterr().out


def run_on_terminal(*args):
    parent_fd, child_fd = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80", "PYTHONIOENCODING": "utf-8"}
    with (
        subprocess.Popen([PRUNER, *args], stdout=child_fd, env=env),
        open(parent_fd, "rb", 0) as terminal,
    ):
        os.close(child_fd)
        content = b""
        with pytest.raises(OSError):
            while True:
                content += terminal.read(1 << 16)
    return re.sub(r"\x1b\[\d*m", "", content.decode()).splitlines()


def test_levels_nest_and_omitted_rows_are_summed(wheel, capsys):
    lines = run_command(capsys, "audit", wheel, "--by", "file,template", "--top", "1").splitlines()
    row_pattern = r" +(~?)[\d.]+ \w+ +(?:of 2.6 KiB +)?([\d.]+)% +\W+? ( *\S.*)"
    rows = [re.fullmatch(row_pattern, line) for line in lines]
    assert [(row[1], row[3].strip()) for row in rows if row] == [
        ("", "a.ptx"),
        ("~", f"{LONG_NAMESPACE}::Scan"),
        ("~", "(1 more)"),
        ("", "(2 more)"),
    ]
    assert lines[-1].startswith("~ marks an estimate")
    document = json.loads(
        run_command(capsys, "audit", wheel, "--by=kernel", "--top=2", "--format=json")
    )
    total_size = sum(code["size"] for unit in document["units"] for code in unit["codes"])
    assert (
        len(document["groups"]) == 3
        and sum(group["size"] for group in document["groups"]) == total_size
    )


@pytest.mark.parametrize("option", ["--by=size", "--by=file,file", "--by=", "--top=0"])
def test_invalid_options_are_rejected(wheel, option, capsys):
    with pytest.raises(SystemExit, match="2"):
        parser.dispatch_command(["audit", wheel, option])
    assert "expected" in capsys.readouterr().err


@pytest.mark.parametrize("count", [3, 300])
def test_names_are_abbreviated_on_terminal_but_not_in_pipe(tmp_path, capsys, count):
    path = tmp_path / "k.ptx"
    path.write_bytes(generate_ptx(**{f"Li{number}E": 1 for number in range(count)}))
    lines = run_on_terminal("audit", str(path), "--by", "kernel", "--all")
    names = {line.split("█")[-1].strip("▏▎▍▌▋▊▉ ") for line in lines if "%" in line}
    assert max(map(len, lines)) <= 80 and len(names) == count and all("…" in n for n in names)
    assert f"{LONG_NAMESPACE}::Scan<2, {LONG_NAMESPACE}::Tail>\n" in run_command(
        capsys, "audit", str(path), "--by=kernel"
    )


@given(st.sets(st.lists(st.sampled_from(["int, ", "long, ", "x" * 30]), max_size=12).map("".join)))
def test_abbreviations_fit_and_are_distinct(names):
    abbreviations = abbreviate_names(names, 24, "…")
    assert len(set(abbreviations.values())) == len(names) and all(
        len(n) <= 24 for n in abbreviations.values()
    )
    assert all(abbreviations[name] == name for name in names if len(name) <= 24)


def test_bar_length_is_proportional(capsys):
    assert [text.format_bar(value, 100, 4) for value in (0, 1, 50, 60, 100)] == [
        "",
        "▏",
        "██",
        "██▍",
        "████",
    ]


def test_diff_shows_which_template_grew(wheel, tmp_path, capsys):
    members = {"a.ptx": generate_ptx(i=300, l=200, fill=100), "b.ptx": generate_ptx(f=562)}
    packages.write_package(tmp_path / "new.whl", members)
    diff = ["diff", wheel, "new.whl", "--by", "template,file"]
    grown_group, shrunk_group = json.loads(run_command(capsys, *diff, "--format=json", status=1))[
        "groups"
    ]
    assert (grown_group["name"], grown_group["new_size"] - grown_group["old_size"]) == (
        f"{LONG_NAMESPACE}::Scan",
        2048,
    )
    assert [child["name"] for child in grown_group["children"] + shrunk_group["children"]] == [
        "b.ptx",
        "c.ptx",
    ]
    assert re.search(
        r"\+2.0 KiB .* b.ptx\n.* fill\n.* gone .* c.ptx", run_command(capsys, *diff, status=1)
    )


def test_long_table_is_truncated_on_terminal(tmp_path):
    path = tmp_path / "k.ptx"
    path.write_bytes(generate_ptx(**{f"Li{number}E": 1 for number in range(300)}))
    lines = run_on_terminal("audit", str(path), "--by", "kernel")
    assert len(lines) < 50 and "--all shows every row" in lines
    assert sum("%" in line for line in lines) == 40 and any("(261 more)" in line for line in lines)


def test_diff_prints_summary_first_and_all_rows_on_request(tmp_path, capsys):
    def write_ptx(name, prefix):
        entries = "".join(f".entry {prefix}{n}()\n{{\nret;\n}}\n" for n in range(100))
        (tmp_path / name).write_text(f".version 8.0\n.target sm_80\n{entries}")
        return str(tmp_path / name)

    diff = ["diff", write_ptx("a.ptx", "old"), write_ptx("b.ptx", "new")]
    lines = run_command(capsys, *diff, status=1).splitlines()
    assert lines[0].startswith("The needed device code differs") and len(lines) < 30
    assert [sum(f" {prefix}" in line for line in lines[1:]) for prefix in ("old", "new")] == [
        10,
        10,
    ]
    assert lines[-1] == "  and 180 more rows; --all shows everything"
    full_output = run_command(capsys, *diff, "--all", status=1)
    assert len(re.findall(r" (?:old|new)\d+$", full_output, re.M)) == 200
