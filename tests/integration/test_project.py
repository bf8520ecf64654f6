"""Installation from a wheel and from git."""

import shutil
import sys
from pathlib import Path

import pytest

from fixtures.toolchains import get_install_prefix
from pruner.cli import COMMANDS
from tests.support.build_directory import NO_RDC

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_every_command_works_in_a_clean_install(build_directory, source):
    source_directory = build_directory.root / "source"
    shutil.copytree(
        ROOT / "pruner", source_directory / "pruner", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source_directory)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    host_env = {"LD_LIBRARY_PATH": ""}
    if source == "wheel":
        build_directory.run(*pip, "wheel", "--no-deps", source_directory, env=host_env)
        (package,) = build_directory.path.glob("sycl_pruner-*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
            build_directory.run("git", *command, cwd=source_directory, env=host_env)
        package = f"git+file://{source_directory}"
    # Install the wheel with the newest supported Python.
    python = (
        get_install_prefix("python-3.15") / "bin/python" if source == "wheel" else sys.executable
    )
    build_directory.run(python, "-m", "venv", "--without-pip", "env")
    build_directory.run(
        *pip, "--python", "env/bin/python", "install", "--no-compile", package, env=host_env
    )

    # Without cached bytecode, each command would compile the installed package again.
    build_directory.env.pop("PYTHONDONTWRITEBYTECODE", None)
    link_command = [
        "icpx",
        "-fsycl",
        NO_RDC,
        "--offload-compress",
        *build_directory.compile_program(),
        "-o",
        "app",
    ]
    args_by_command = {
        "explain": link_command,
        "audit": ["app"],
        "check": ["app"],
        "diff": ["app"] * 2,
        "extract": ["app", "-o", "images"],
        "filter": ["."],
        "profile": ["traces"],
        "shims": ["shims"],
    }
    build_directory.run("env/bin/pruner", *link_command, env={"PRUNER_TRACE": "traces"})
    assert "sine: 909" in build_directory.run_and_compare_with_lean("app")
    for command in COMMANDS:
        assert build_directory.run(
            "env/bin/pruner", command, *args_by_command.get(command, [])
        ).stdout
    for name in ("audit.schema.json", "py.typed"):
        assert list(build_directory.path.glob(f"env/lib/*/site-packages/pruner/{name}"))
