"""`check` never passes because a policy was not applied, or because a program is in a package."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from pruner import api
from tests.support import packages
from tests.support.build_directory import CPU_AOT

DIST_POLICY = '[[policy]]\npaths = ["dist/*"]\nrequired_targets = ["spir64"]\n'
MISSPELLED_POLICY = '[[policy]]\npaths = ["dsit/*"]\nno_device_code = true\n'


@pytest.fixture
def project(build_directory):
    for directory in ("dist", "install", "host"):
        (build_directory / directory).mkdir()
    for directory in ("dist", "install"):
        shutil.copy(
            build_directory / build_directory.compile_minimal_kernel(1),
            build_directory / directory / "k.o",
        )
    build_directory.compile_host_object("main", out="host/main.o")
    (build_directory / "pruner.toml").write_text(DIST_POLICY)
    return build_directory


def get_ci_reports(build_directory, *args, **options):
    """Return the SARIF run and the JUnit test suite of one check."""
    sarif, junit = (
        build_directory.run_pruner("check", "--format", name, *args, **options).stdout
        for name in ("sarif", "junit")
    )
    return json.loads(sarif)["runs"][0], ElementTree.fromstring(junit)[0]


@pytest.mark.parametrize("expected", ["pruner.toml", None])
def test_every_format_names_the_config_file(project, expected):
    path, directory = (
        project / "dist",
        project.path if expected else project.temporary_directory,
    )
    for name in ("text", "github"):
        output = project.run_pruner("check", "--format", name, path, cwd=directory).stdout
        assert output == f"1 file: clean\nConfig file: {expected or 'none'}\n"
    assert project.read_json_report("check", path, cwd=directory)["config"] == expected
    run, suite = get_ci_reports(project, path, cwd=directory)
    assert run["properties"] == {"config": expected}
    assert suite.find("properties/property").attrib == {"name": "config", "value": expected or ""}


def test_every_format_fails_when_no_policy_applies(project):
    expected = "no policy matches any checked file with device code, such as install/k.o"
    assert expected in project.run_pruner("check", "install", status=2).stdout
    (problem,) = project.read_json_report("check", "install", status=2)["problems"]
    assert problem["file"] == "pruner.toml" and expected in problem["cause"]
    run, suite = get_ci_reports(project, "install", status=2)
    assert run["invocations"][0]["executionSuccessful"] is False
    assert expected in suite.find("*/error").get("message")


def test_options_do_not_hide_an_unapplied_config(project):
    project.run_pruner("check", "install", "--require-target", "spir64", status=2)
    project.run_pruner("check", "install", "--write-baseline", "known.json", status=2)
    assert not (project / "known.json").exists()


@pytest.mark.parametrize(
    ("pattern", "directories", "expected_status"),
    [
        ("dist/*", ["dist", "install"], 0),
        ("dsit/*", ["dist"], 2),
        ("host/*", ["host"], 0),
        ("host/*", ["host", "dist"], 2),
        ("dist/*", ["host"], 2),
    ],
)
def test_api_requires_a_matching_policy(project, pattern, directories, expected_status):
    path = project / "pruner.toml"
    path.write_text(f'[[policy]]\npaths = "{pattern}"\nmax_device_bytes = "1G"')
    report = api.check([project / name for name in directories], api.load_config(path))
    assert (report.status, report.config, report.findings) == (expected_status, str(path), ())


def test_single_unmatched_policy_is_a_warning(project):
    (project / "pruner.toml").write_text(DIST_POLICY + MISSPELLED_POLICY)
    expected = "pruner.toml: warning: policy 2 (dsit/*) matches no checked file [unmatched-policy]"
    assert expected in project.run_pruner("check", "dist").stdout
    run, suite = get_ci_reports(project, "dist")
    assert [(r["ruleId"], r["level"]) for r in run["results"]] == [("unmatched-policy", "warning")]
    assert "policy 2" in suite.find("*/system-out").text
    project.run_pruner("check", "--strict", "dist", status=1)
    ignore = 'ignore = ["unmatched-policy"]'
    (project / "pruner.toml").write_text(DIST_POLICY + MISSPELLED_POLICY + ignore)
    project.run_pruner("check", "--strict", "dist")


@pytest.fixture
def binaries(build_directory):
    """The contents of a program and a library for each of two targets, and of host programs."""
    (build_directory / "main.cpp").write_text("int main() {}")
    build_directory.run("icpx", "-c", "main.cpp")
    for name, flags in (("jit", []), ("cpu", [CPU_AOT])):
        unit = build_directory.compile_minimal_kernel(1, *flags)
        build_directory.link_with_pruner(*flags, "main.o", unit, out=name)
        build_directory.link_with_pruner(*flags, "-shared", unit, out=f"lib{name}.so")
    build_directory.run("icpx", "main.o", "-o", "host")
    build_directory.link_with_stock("main.cpp", out="empty")
    names = ("jit", "cpu", "libjit.so", "libcpu.so", "host", "empty")
    return {name: (build_directory / name).read_bytes() for name in names}


def test_program_in_package_needs_every_required_target(build_directory, binaries):
    def list_errors(path, *required_targets):
        report = api.check([path], api.Policy(required_targets=required_targets))
        assert not report.problems
        errors = (finding for finding in report.findings if finding.severity == "error")
        return [
            (finding.rule, finding.location.removeprefix(str(path)), finding.subject)
            for finding in errors
        ]

    def write_package(name, *members):
        return packages.write_package(
            build_directory / name, {member: binaries[member] for member in members}
        )

    (build_directory / "dist").mkdir()
    for name in ("jit", "cpu"):
        shutil.copy(build_directory / name, build_directory / "dist")
    assert list_errors(build_directory / "dist", "spir64") == [("target-missing", "/cpu", "spir64")]
    for name, other in (("a.tar.gz", "jit"), ("b.whl", "libjit.so"), ("c.conda", "jit")):
        package = write_package(name, "cpu", other)
        assert list_errors(package, "spir64") == [("target-missing", ": cpu", "spir64")]
    # A target that the whole package lacks is reported once.
    assert list_errors(package, "pvc") == [("target-missing", "", "pvc")]
    libraries = write_package("d.tar", "libjit.so", "libcpu.so", "host", "empty")
    assert list_errors(libraries, "spir64", "spir64_x86_64") == []
