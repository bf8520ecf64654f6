"""Rules, policies, baselines and the text report of `pruner check`."""

import json

import pytest

from fixtures.toolchains import get_nvidia_flags
from pruner import api
from tests.support import kernels, samples
from tests.support.build_directory import CPU_AOT, NO_RDC


def run_check(build_directory, *args, status=1, **options):
    report = build_directory.read_json_report("check", *args, status=status, **options)
    assert all(finding["remedy"] for finding in report["findings"])
    return [
        (finding["rule"], finding["location"], finding["amount"]) for finding in report["findings"]
    ]


def list_violated_rules(build_directory, *args, **options):
    return [rule for rule, *_ in run_check(build_directory, *args, **options)]


def test_stock_link_fails_and_pruned_link_passes(build_directory):
    units = [
        *build_directory.compile_host_units(),
        build_directory.compile_sycl_object("bfloat"),
        build_directory.compile_sycl_object("bfloat", "-DNUMBER=1", out="b.o"),
    ]
    build_directory.assert_same_as_stock(NO_RDC, *units, run=False)
    assert run_check(build_directory, "stock") == [
        ("empty-image", "stock", 3),
        ("repeated-library-image", "stock", 2),
    ]
    assert (
        build_directory.run_pruner("check", "--strict", "pruned").stdout
        == "1 file: clean\nConfig file: none\n"
    )


def test_kernels_dropped_by_host_linker_are_reported(build_directory):
    build_directory.run("icpx", *build_directory.compile_program(), "-lsycl", "-s", "-o", "app")
    assert list_violated_rules(build_directory, "app") == ["lost-kernel"] * 3
    assert (
        "no image holds kernel Scale<21>"
        in build_directory.run_pruner("check", "app", status=1).stdout
    )


def test_warnings_fail_only_when_strict(build_directory):
    paths = [
        build_directory.compile_sycl_object("queue"),
        build_directory.compile_sycl_object("sub_group", CPU_AOT),
        samples.compile_barriers("CONDITIONAL", 6),
    ]
    expected = ["empty-payload", "sub-group-size", "barrier-paths"]
    assert (
        list_violated_rules(build_directory, *paths, status=0)
        == list_violated_rules(build_directory, "--strict", *paths)
        == expected
    )
    assert (
        list_violated_rules(
            build_directory, "--strict", samples.compile_barriers("CONDITIONAL", 5), status=0
        )
        == []
    )


def test_policy_options_enable_their_rules(build_directory):
    gpu, cpu = (
        build_directory.compile_sycl_object("slow_paths", *get_nvidia_flags()),
        build_directory.compile_host_object("main"),
    )
    assert run_check(build_directory, "--no-device-code", gpu, cpu) == [("device-code", gpu, 1)]
    assert list_violated_rules(build_directory, "--allow-target", "spir64,amdgcn", gpu) == [
        "target-not-allowed"
    ]
    assert list_violated_rules(build_directory, "--require-target", "sm_90", gpu) == [
        "target-missing"
    ]
    assert list_violated_rules(build_directory, "--max-device-bytes", "1K", gpu) == ["size-budget"]
    for spelling in ("nvptx64", "sm_8*", "nvidia_gpu_sm_86", "nvptx64-nvidia-cuda"):
        build_directory.run_pruner(
            "check", "--allow-target", spelling, "--require-target", spelling, gpu
        )


POLICY = """
exclude = ["vendor"]

[[{prefix}policy]]
paths = ["cpu/*", "**/é *.o"]
no_device_code = true

[[{prefix}policy]]
paths = ["cpu/allowed.o"]
ignore = ["device-code"]
"""


@pytest.mark.parametrize("name", ["pruner.toml", "pyproject.toml"])
def test_policy_paths_match_from_any_working_directory(build_directory, name):
    table = "tool.pruner" if name == "pyproject.toml" else ""
    text = (f"[{table}]" if table else "") + POLICY.format(prefix=table and f"{table}.")
    (build_directory / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    for path in ("cpu/deep/k.o", "cpu/allowed.o", "gpu/k.o", "é k.o", "vendor/broken.o"):
        (build_directory / path).parent.mkdir(exist_ok=True, parents=True)
        build_directory.compile_sycl_object("basic", out=path)
    (build_directory / "vendor/broken.o").write_text("?")
    assert [location for _, location, _ in run_check(build_directory, ".")] == [
        "./cpu/deep/k.o",
        "./é k.o",
    ]
    assert list_violated_rules(build_directory, ".", cwd=build_directory / "cpu") == ["device-code"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[policy]]\nno_device_cod = true", "policy 1: no_device_cod: no such key"),
        ("[[policy]]\nignore = ['typo']", "policy 1: ignore: unknown rule 'typo'"),
        ("strict = 'no'", "strict: expected true or false"),
        ("version = 2", "version 2; this release reads 1"),
        ("strict = ", "Invalid value"),
    ],
)
def test_invalid_config_fails_closed(build_directory, text, cause):
    (build_directory / "pruner.toml").write_text(text)
    assert (
        f"pruner.toml: {cause}"
        in build_directory.run_pruner(
            "check", build_directory.compile_host_object("main"), status=2
        ).stderr
    )


def test_non_ascii_paths_match_in_any_locale_and_normalization(build_directory):
    ascii_environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (build_directory / "list").write_text(
        build_directory.compile_sycl_object("basic", out="\u00e9.o")
    )
    (build_directory / "pruner.toml").write_text(
        '[[policy]]\npaths = "e\u0301.o"\nno_device_code = true'
    )
    assert (
        list_violated_rules(build_directory, "@list")
        == list_violated_rules(build_directory, "@list", env=ascii_environment)
        == ["device-code"]
    )
    build_directory.run_pruner("check", "@list", "--write-baseline", "known.json")
    build_directory.run_pruner("check", "@list", "--baseline", "known.json", env=ascii_environment)


def test_check_without_input_files_fails(build_directory):
    assert "nothing to check" in build_directory.run_pruner("check", ".", status=2).stdout
    assert (
        "absent: not checked: No such file"
        in build_directory.run_pruner("check", "absent", status=2).stdout
    )


def test_baseline_suppresses_findings_until_amount_increases(build_directory):
    units = build_directory.compile_program()
    build_directory.link_with_stock(NO_RDC, *units)
    build_directory.run_pruner("check", "stock", "--write-baseline", "known.json")
    finding = {"location": "stock", "rule": "empty-image", "subject": "spir64", "amount": 3}
    assert json.loads((build_directory / "known.json").read_text()) == {
        "version": 1,
        "findings": [finding],
    }
    (build_directory / "pruner.toml").write_text('baseline = "known.json"')
    (build_directory / "sub").mkdir()
    assert (
        "clean (1 in the baseline)"
        in build_directory.run_pruner(
            "check", build_directory / "stock", cwd=build_directory / "sub"
        ).stdout
    )
    build_directory.link_with_stock(
        NO_RDC, *units, build_directory.compile_host_object("plain", "-DNUMBER=7", out="more.o")
    )
    assert run_check(build_directory, "stock") == [("empty-image", "stock", 4)]


def test_write_baseline_rejects_other_files_and_incomplete_checks(build_directory):
    unit = build_directory.compile_sycl_object("queue")
    original_content = (build_directory / unit).read_bytes()
    assert (
        "not a baseline"
        in build_directory.run_pruner("check", unit, "--write-baseline", unit, status=2).stderr
    )
    assert (build_directory / unit).read_bytes() == original_content
    build_directory.run_pruner(
        "check", unit, "absent.o", "--write-baseline", "known.json", status=2
    )
    assert not (build_directory / "known.json").exists()


def test_api_applies_policy(build_directory):
    report = api.check(
        [build_directory / build_directory.compile_sycl_object("basic")],
        api.Policy(no_device_code=True),
    )
    assert (report.status, [finding.rule for finding in report.findings]) == (1, ["device-code"])


def test_text_report_starts_with_totals_and_errors_and_is_truncated(build_directory):
    empty = (build_directory / kernels.compile_source(build_directory, "empty0", "")).read_bytes()
    names = [f"empty{number}.o" for number in range(30)]
    for name in names:
        (build_directory / name).write_bytes(empty)
    build_directory.create_archive("lib.a", *names)
    source = "template <int N> void f(int *p) { auto l = [=] { *p = N; }; submit<decltype(l)>(l); }"
    calls = "void g(int *p) { f<1>(p); f<2>(p); f<3>(p); }"
    build_directory.run(
        "icpx",
        "-shared",
        kernels.compile_source(build_directory, "k", source + calls),
        "-o",
        "z.so",
    )

    lines = build_directory.run_pruner("check", ".", status=1).stdout.splitlines()
    assert lines[0] == "33 files: 3 errors, 60 warnings" and len(lines) < 15
    assert lines[3] == "./z.so: error: no image holds kernel f (3 times) [lost-kernel]"
    assert "  and 25 more, and 30 again in archives; --all shows everything" in lines
    assert (
        build_directory.run_pruner("check", ".", "--all", status=1).stdout.count("[empty-payload]")
        == 60
    )
    findings = build_directory.read_json_report("check", ".", status=1)["findings"]
    assert (
        len(findings) == 63
        and len({name for finding in findings for name in finding["kernels"]}) == 3
    )
