"""Triggers each fallback reason through the launcher, with a shell script as the driver."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from pruner.errors import FallbackReason
from pruner.formats.containers import bundle
from tests.support.planning import RECORDED

LAUNCHER_SCRIPT = """if True:
    import os, sys
    from pruner.cli import launcher
    from pruner.invocation import classification
    from pruner.sycl.link.plan import planner
    if "FAULT" in os.environ:
        planner.plan_link = None
    kind = classification.COMPILER_WRAPPER if "WRAPPED" in os.environ else classification.SYCL_LINK
    sys.exit(launcher.run_compiler_command(classification.Invocation(sys.argv[1:]), kind) or 0)
"""
INPUTS = "host.o empty.o k.o"
# The command, its environment variables, and a pattern for the detail of the message.
CASES = {
    "bad-settings": (f"./driver {INPUTS}", {"PRUNER_JOBS": "many"}, "PRUNER_JOBS"),
    "compiles-sources": ("./driver -x c++ -", {}, "the link compiles its standard input"),
    "driver-refused": (f"./failing {INPUTS}", {}, "unknown argument"),
    "internal-error": (f"./driver {INPUTS}", {"FAULT": ""}, "TypeError.*PRUNER_DEBUG=1 shows"),
    "missing-file": (f"./driver {INPUTS}", {}, "/toolchain/.*ld: No such file"),
    "target-spelling": (
        "./driver host.o empty.o short-id.o",
        {},
        "short-id.o has bundle id sycl-spir64, expected",
    ),
    "unknown-job": (f"true {INPUTS}", {}, "the driver's jobs contain no known device link"),
    "unreadable-input": ("./driver truncated.o", {}, "truncated.o: ELF header: size"),
    "unsupported-option": (f"./driver {INPUTS} -Wl,-r", {}, "-r"),
    "workspace": (f"./driver {INPUTS}", {"TMPDIR": "absent"}, ".*absent/pruner-.*No such file"),
    "wrapper": (
        f"true -fsycl {INPUTS}",
        {"WRAPPED": ""},
        "cannot intercept the driver behind true",
    ),
}


def run_launcher(command, extra_env):
    for name in INPUTS.split():
        Path(name).touch()
    Path("truncated.o").write_bytes(b"\x7fELF\2\1")
    Path("short-id.o").write_bytes(bundle.serialize_bundle({"sycl-spir64": b""}))
    lines = [line for line in RECORDED["icpx-2025"]["rdc"]["printed"] if line.startswith(' "')]
    Path("jobs").write_text("\n".join(lines) + "\n")
    for name, body in (("driver", "cat jobs"), ("failing", "echo cc: error: unknown argument")):
        Path(name).write_text(f"#!/bin/sh\n{body} >&2\n")
        Path(name).chmod(0o755)
    env = {"PATH": os.environ["PATH"], "PRUNER_CACHE_DIR": "cache", "HOME": "."} | extra_env
    argv = [sys.executable, "-c", LAUNCHER_SCRIPT, *command.split()]
    return subprocess.run(argv, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("reason", get_args(FallbackReason))
def test_fallback_prints_one_line_is_counted_and_fails_in_strict_mode(reason):
    command, extra_env, detail = CASES[reason]
    result = run_launcher(command, extra_env)
    assert re.fullmatch(f"pruner: linking as stock: {reason}: {detail}.*\n", result.stderr)
    assert result.returncode == 0
    assert run_launcher(command, extra_env | {"PRUNER_STRICT": "1"}).returncode == 2
    if reason != "bad-settings":
        assert json.loads(Path("cache/pruner-ledger.json").read_text())[f"fallback:{reason}"] == 2


def test_internal_error_prints_traceback_in_debug_mode():
    assert (
        "Traceback" in run_launcher(f"./driver {INPUTS}", {"FAULT": "", "PRUNER_DEBUG": "1"}).stderr
    )


def test_manual_lists_every_fallback_reason():
    manual = (Path(__file__).parents[3] / "docs/launcher.md").read_text()
    assert all(f"| `{reason}` |" in manual for reason in get_args(FallbackReason))
