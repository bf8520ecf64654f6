"""Compares every machine-readable report with its expected file in `tests/golden/`.

The keys and values in those files are released, so they may gain entries but never lose or rename
one. After adding a key, run these tests with `UPDATE_GOLDEN=1` and review the diff. Free-text
messages and hints may be reworded.
"""

import json
import os
import re
import shutil
from importlib.resources import files
from pathlib import Path
from typing import get_args

import jsonschema
import pytest

from pruner.audit import model
from pruner.audit.reports import changes, comparison
from pruner.config import Settings
from pruner.engine import trace
from tests.support.build_directory import CPU_AOT, NO_RDC, NON_STRICT, PER_KERNEL
from tests.support.clang_programs import make_openmp

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"

# Objects embed the path of their source, so sizes and digests depend on the checkout's path.
SIZE_KEYS = {"size", "old_size", "new_size", "bytes"}
DIGEST_KEYS = {"digest", "code", "nameless"}
# These depend on timing, or on the order in which jobs finish.
RUN_KEYS = {"ts", "dur", "pid", "tid", "seconds", "seconds_saved", "peak_memory", "number", "after"}

SETTINGS = {
    "disable": "true",
    "strict": "true",
    "lean": "true",
    "fast_compile": "verify",
    "jobs": "3",
    "cluster": "slurm",
    "cache": "false",
    "cache_dir": "/settings/cache",
    "cache_size": "2G",
    "shared": "/settings/remote",
    "shared_read_only": "true",
    "shared_token": "token",
    "shared_timeout": "7",
    "trace": "/settings/traces",
    "debug": "true",
    "log_file": "/settings/log",
}

CONFIG = """
version = 1
exclude = ["excluded.o"]
baseline = "known.json"
strict = true

[[policy]]
paths = ["new.so"]
allowed_targets = ["nvptx64"]
required_targets = ["pvc"]
max_device_bytes = "1G"

[[policy]]
paths = ["bare1.o"]
no_device_code = true

[[policy]]
paths = ["old.so"]
max_device_bytes = 1
ignore = ["empty-image"]
"""


def assert_matches_golden(name, actual):
    path = GOLDEN_DIRECTORY / name
    if os.environ.get("UPDATE_GOLDEN") == "1":
        path.write_text(actual)
    assert actual == path.read_text()


def assert_json_matches_golden(name, document):
    assert_matches_golden(name, json.dumps(document, indent=1) + "\n")


def normalize_json(value, key=""):
    """Replace what varies between machines or runs in `value`, which is stored under `key`."""
    match value:
        case dict():
            return {name: normalize_json(item, name) for name, item in value.items()}
        case list():
            # The number of library search directories depends on the host.
            return [normalize_json(item) for item in value if not str(item).startswith("-L/")]
        case int() | float() if key in RUN_KEYS or (key in SIZE_KEYS and value):
            return "<number>"
        case str() if key in DIGEST_KEYS and re.fullmatch("[0-9a-f]+", value):
            return f"<{len(value)} hex digits>"
        case str():
            value = re.sub(r"(?<![\w:/>.])/[^\s,=]*/", "<directory>/", value)
            return re.sub(r"-[0-9a-f]{6}(?=[-.])", "-<random>", value)
    return value


def link_library(build_directory, name, *args, **options):
    build_directory.link_with_pruner("-shared", *args, out=name, **options)
    return name


@pytest.fixture
def check_args(build_directory):
    """Paths and options that give an error, a warning, a problem and a clean file."""
    build_directory.run(
        "icpx", "-shared", build_directory.compile_minimal_kernel(1), "-o", "lost.so"
    )
    (build_directory / "broken.o").touch()
    return ["lost.so", build_directory.compile_sycl_object("plain"), "broken.o", "bare1.o"]


def test_audit_json(build_directory):
    library = link_library(
        build_directory,
        "k.so",
        build_directory.compile_minimal_kernel(1, kernels=2),
        build_directory.compile_minimal_kernel(5),
        PER_KERNEL,
    )
    (build_directory / "broken.o").touch()
    paths = [
        library,
        build_directory.compile_host_object("main"),
        build_directory.compile_sycl_object("plain"),
        "bare5.o",
        "broken.o",
    ]
    assert_json_matches_golden(
        "audit.json", normalize_json(build_directory.read_json_report("audit", *paths, status=2))
    )
    grouped = build_directory.read_json_report(
        "audit", "--by", "target,kernel", "--top", "1", library
    )
    assert_json_matches_golden("audit-groups.json", normalize_json(grouped["groups"]))


def link_fat_library(build_directory):
    """Link `fat.so`, whose one image is a fat binary for two Intel GPUs."""
    target = "-fsycl-targets=spir64_gen"
    link_library(
        build_directory,
        "fat.so",
        target,
        "-Xs",
        "-device dg1,pvc",
        build_directory.compile_minimal_kernel(1, target),
    )


def test_audit_json_of_a_fat_binary(build_directory):
    link_fat_library(build_directory)
    assert_json_matches_golden(
        "audit-fat.json", normalize_json(build_directory.read_json_report("audit", "fat.so"))
    )


def test_audit_schema_has_exactly_the_keys_of_the_report(build_directory):
    link_fat_library(build_directory)
    (build_directory / "broken.o").touch()
    document = build_directory.read_json_report(
        "audit", "--by", "target", "fat.so", "broken.o", status=2
    )
    assert all(document.values()) and document["units"][0]["codes"][0]["devices"]
    schema = json.loads(files("pruner").joinpath("audit.schema.json").read_text())
    for definition in (schema, *schema["$defs"].values()):
        definition.update(additionalProperties=False, required=list(definition["properties"]))
    jsonschema.validate(document, schema)


def test_check_json(build_directory, check_args):
    assert_json_matches_golden(
        "check.json", build_directory.read_json_report("check", *check_args, status=2)
    )


def test_check_sarif(build_directory, check_args):
    document = json.loads(
        build_directory.run_pruner("check", "--format", "sarif", *check_args, status=2).stdout
    )
    driver = document["runs"][0]["tool"]["driver"]
    assert build_directory.run_pruner("--version").stdout.split() == ["pruner", driver["version"]]
    driver["version"] = "<version>"
    assert_json_matches_golden("check.sarif", document)


@pytest.mark.parametrize(("report_format", "name"), [("junit", "xml"), ("github", "txt")])
def test_check_ci_formats(build_directory, check_args, report_format, name):
    result = build_directory.run_pruner("check", "--format", report_format, *check_args, status=2)
    assert_matches_golden(f"check-{report_format}.{name}", result.stdout)


def test_baseline_is_written_and_read(build_directory, check_args):
    check_args.remove("broken.o")
    build_directory.run_pruner("check", *check_args, "--write-baseline", "known.json")
    assert_matches_golden("baseline.json", (build_directory / "known.json").read_text())
    report = build_directory.read_json_report("check", *check_args, "--baseline", "known.json")
    assert (report["findings"], report["in_baseline"]) == ([], 2)


def test_every_policy_key_takes_effect(build_directory):
    link_library(build_directory, "new.so", build_directory.compile_minimal_kernel(1))
    build_directory.link_with_stock(
        "-shared", NO_RDC, "bare1.o", build_directory.compile_sycl_object("plain"), out="old.so"
    )
    (build_directory / "excluded.o").touch()
    (build_directory / "pruner.toml").write_text(CONFIG)
    entry = {"location": "plain.o", "rule": "empty-payload", "subject": "spir64", "amount": 1}
    (build_directory / "known.json").write_text(json.dumps({"version": 1, "findings": [entry]}))
    shutil.copy(build_directory / "plain.o", build_directory / "other.o")
    report = build_directory.read_json_report("check", ".", status=1)
    assert (report["problems"], report["in_baseline"]) == ([], 1)
    assert [
        (finding["file"], finding["rule"], finding["severity"]) for finding in report["findings"]
    ] == [
        ("./bare1.o", "device-code", "error"),
        ("./new.so", "target-not-allowed", "error"),
        ("./new.so", "target-missing", "error"),
        ("./old.so", "size-budget", "error"),
        ("./other.o", "empty-payload", "error"),
    ]


def test_diff_json(build_directory):
    link_library(
        build_directory,
        "old.so",
        build_directory.compile_minimal_kernel(1),
        build_directory.compile_minimal_kernel(5),
    )
    link_library(
        build_directory,
        "new.so",
        build_directory.compile_minimal_kernel(1, "-DEDIT=1"),
        build_directory.compile_minimal_kernel(7, kernels=2),
    )
    document = build_directory.read_json_report(
        "diff", "--by", "target", "old.so", "new.so", status=1
    )
    assert_json_matches_golden("diff.json", normalize_json(document))


def test_extract_file_names(build_directory):
    library = link_library(build_directory, "k.so", build_directory.compile_minimal_kernel(1))
    output = build_directory.run_pruner("extract", library, "bare1.o", "-o", "images").stdout
    # The digests order the names, and depend on the path of the checkout.
    lines = re.sub(r"\b[0-9a-f]{12}\b", "<digest>", output).splitlines(keepends=True)
    assert_matches_golden("extract.txt", "".join(sorted(lines)))


@pytest.mark.parametrize("list_format", ["lines", "response"])
def test_filter_output(build_directory, list_format):
    shutil.copy(
        build_directory / build_directory.compile_minimal_kernel(1),
        build_directory / "with space.o",
    )
    paths = [
        "with space.o",
        build_directory.compile_host_object("main"),
        build_directory.compile_sycl_object("plain"),
        "bare1.o",
    ]
    output = build_directory.run_pruner("filter", "--format", list_format, *paths).stdout
    assert_matches_golden(f"filter-{list_format}.txt", output)


def test_explain_json_of_a_sycl_link(build_directory):
    objects = [
        build_directory.compile_minimal_kernel(1),
        build_directory.compile_sycl_object("plain"),
        build_directory.compile_minimal_kernel(2, CPU_AOT),
    ]
    archive = build_directory.create_archive("libk.a", build_directory.compile_minimal_kernel(5))
    document = build_directory.read_json_report(
        "explain", "icpx", "-fsycl", "-shared", *objects, archive, "-o", "k.so"
    )
    assert document["lost_kernels"]
    assert_json_matches_golden("explain-sycl.json", normalize_json(document))


def test_explain_json_of_a_lean_link(build_directory):
    (build_directory / "main.cpp").write_text("int main() {}")
    build_directory.run("icpx", "-c", "main.cpp")
    link = ["icpx", "-fsycl", "main.o", build_directory.compile_minimal_kernel(1), "-o", "app"]
    document = build_directory.read_json_report("explain", *link, env={"PRUNER_LEAN": "1"})
    assert_json_matches_golden("explain-lean.json", normalize_json(document))


def test_explain_json_of_a_clang_link(clang_build_directory):
    language = make_openmp(devices="gfx90a")
    document = clang_build_directory.read_json_report(
        "explain",
        *language.make_link_command(*language.compile_units(clang_build_directory)),
        "-o",
        "app",
    )
    assert_json_matches_golden("explain-clang.json", normalize_json(document))


def test_explain_json_of_other_actions(build_directory):
    link = ["icpx", "-fsycl", "-shared", build_directory.compile_minimal_kernel(1), "-o", "k.so"]
    documents = [
        build_directory.read_json_report("explain", "icpx", "-c", "main.cpp"),
        build_directory.read_json_report("explain", *link, env={"PRUNER_DISABLE": "1"}),
        build_directory.read_json_report("explain", *link, "-save-temps", env=NON_STRICT),
    ]
    assert_json_matches_golden("explain-other.json", documents)


def test_explain_names_the_changed_key_parts(build_directory):
    link_library(build_directory, "k.so", build_directory.compile_minimal_kernel(1))
    link = [
        "icpx",
        "-fsycl",
        "-shared",
        build_directory.compile_minimal_kernel(1, "-DEDIT=1"),
        PER_KERNEL,
        "-o",
        "k.so",
    ]
    (batch,) = build_directory.read_json_report("explain", *link)["batches"]
    assert batch["cache"] == "miss: inputs, flags changed"


def test_trace_stats_and_cache_json(build_directory):
    traces = []
    for directory in ("cold", "cached"):
        link_library(
            build_directory,
            "k.so",
            build_directory.compile_minimal_kernel(1),
            env={"PRUNER_TRACE": directory},
        )
        (path,) = (build_directory / directory).iterdir()
        document = normalize_json(json.loads(path.read_text()))
        document["traceEvents"].sort(key=json.dumps)
        traces.append(document)
    assert_json_matches_golden("trace.json", traces)
    link_library(build_directory, "k.so", "bare1.o", "-save-temps", env=NON_STRICT)
    assert_json_matches_golden(
        "stats.json", normalize_json(build_directory.read_json_report("stats"))
    )
    build_directory.run_pruner("cache", "clear")
    assert_json_matches_golden(
        "cache.json", normalize_json(build_directory.read_json_report("cache"))
    )


def test_explain_and_profile_json_of_a_compile(build_directory):
    (build_directory / "a.cpp").write_text("int a;\n")
    command, env = ["icpx", "-fsycl", "-c", "a.cpp"], {"PRUNER_JOBS": "2", "PRUNER_TRACE": "t"}
    explanation = build_directory.read_json_report("explain", *command, env=env)
    assert_json_matches_golden("explain-compile.json", normalize_json(explanation))
    for extra_args in ([], [], ["-fstack-usage"]):
        build_directory.run_pruner(*command, *extra_args, env=env)
    profile = build_directory.read_json_report("profile", "t")
    profile["compiles"]["passes"].sort(key=lambda entry: entry["name"])
    profile["advice"].clear()  # It depends on the duration of the passes.
    assert_json_matches_golden("profile-compiles.json", normalize_json(profile))


def test_profile_json_of_stored_traces(build_directory):
    assert_json_matches_golden(
        "profile.json", build_directory.read_json_report("profile", GOLDEN_DIRECTORY / "traces")
    )


def test_config_json_has_every_setting(build_directory):
    assert (
        len(build_directory.read_json_report("config")["settings"])
        == len(SETTINGS)
        == len(Settings._fields)
    )


@pytest.mark.parametrize("origin", ["default", "file", "environment"])
def test_config_json(build_directory, origin):
    for name in ("PRUNER_STRICT", "PRUNER_CACHE_DIR", "SLURM_JOB_ID"):
        build_directory.env.pop(name, None)
    if origin == "file":
        lines = (f'{key} = "{value}"\n' for key, value in SETTINGS.items())
        (build_directory / "settings.toml").write_text("".join(lines))
        build_directory.env["PRUNER_CONFIG"] = "settings.toml"
    elif origin == "environment":
        build_directory.env |= {f"PRUNER_{key.upper()}": value for key, value in SETTINGS.items()}
    assert_json_matches_golden(
        f"config-{origin}.json", normalize_json(build_directory.read_json_report("config"))
    )


def test_enumerated_values():
    """The sample reports contain only some of each field's values."""
    values = {
        "state": get_args(model.CodeState),
        "holding": get_args(model.ContentCategory),
        "stage": get_args(model.CodeStage),
        "role": get_args(model.FileRole),
        "openmp_runtime": get_args(model.OpenMpRuntime),
        "change": get_args(comparison.Change),
        "how": changes.CHANGE_KINDS,
        "cause": [
            trace.NEW,
            trace.CODE_CHANGED,
            trace.TYPE_NAMES_CHANGED,
            trace.KERNEL_NAMES_CHANGED,
            trace.METADATA_CHANGED,
            trace.FLAGS_CHANGED,
            trace.TOOLS_CHANGED,
            trace.EVICTED,
            trace.NOT_CACHED,
        ],
    }
    assert_json_matches_golden("enumerations.json", values)
