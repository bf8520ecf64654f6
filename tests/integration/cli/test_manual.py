"""Runs the examples in the audit, check and Python API documentation."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from pruner import api
from pruner.audit.rules.registry import RULES
from tests.support.build_directory import PER_KERNEL
from tests.support.kernels import link_shared_library

DOCS = Path(__file__).parents[3] / "docs"


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


def strip_measurements(output):
    """Tokenize `output` without sizes, bars and digests, which depend on the compiler version."""
    return re.sub(r"[\d.]+(?: (?:Ki)?B|%)|[█▏▎▍▌▋▊▉]+|\b[\da-f]{12}\b", "", output).split()


@pytest.fixture
def project(build_directory):
    for directory in ("old", "dist", "broken"):
        (build_directory / directory).mkdir()
    targets = "-fsycl-targets=spir64,spir64_gen"
    link = [targets, "-Xsycl-target-backend=spir64_gen", "-device pvc", PER_KERNEL]
    link_shared_library(
        build_directory,
        "old/libsolver.so",
        *link,
        build_directory.compile_sycl_object("solver", "-fPIC", targets),
    )
    link_shared_library(
        build_directory,
        "dist/libsolver.so",
        *link,
        build_directory.compile_sycl_object("solver", "-fPIC", targets, "-DNEW"),
    )
    build_directory.run("icpx", "-shared", "solver.o", "-o", "broken/libsolver.so")
    return build_directory


def test_examples_print_documented_output(project):
    for block in read_code_blocks("audit.md", "console") + read_code_blocks("check.md", "console"):
        command, _, expected = block.removeprefix("$ ").partition("\n")
        output = project.run(*shlex.split(command), status=None).stdout
        assert strip_measurements(output) == strip_measurements(expected), output
    (script,) = read_code_blocks("python.md", "python")
    assert "solver::smooth" in project.run(sys.executable, "-c", script).stdout
    (project / "pruner.toml").write_text(*read_code_blocks("check.md", "toml"))
    assert api.load_config(str(project / "pruner.toml")).policies


def test_docs_list_every_rule_and_api_name():
    rules = re.findall(r"^\| `([-\w]+)` \| (error|warning)", (DOCS / "check.md").read_text(), re.M)
    assert dict(rules) == {name: rule.severity for name, rule in RULES.items()}
    page = (DOCS / "python.md").read_text()
    assert [name for name in api.__all__ if not re.search(rf"`{name}[`(]", page)] == []
    for name, fields in re.findall(r"^\| `([A-Z]\w+)` \| (.*) \|", page, re.M):
        assert all(hasattr(getattr(api, name), field) for field in re.findall(r"`(\w+)`", fields))
