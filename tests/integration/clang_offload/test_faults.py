"""Device links that fail, are interrupted, or access files other than their inputs and image."""

import re
import shutil
import signal
from pathlib import Path

import pytest

from fixtures.toolchains import CLANG, get_install_prefix
from tests.support.build_directory import PRUNER, wait_until, write_script
from tests.support.clang_programs import (
    LEGACY_DRIVER,
    NEW_DRIVER,
    link_and_compare_with_stock,
    make_hip,
    make_openmp,
)

BOTH_DRIVERS = pytest.mark.parametrize("driver", [LEGACY_DRIVER, NEW_DRIVER])


def wrap_linkers(build_directory, commands):
    for name in ("lld", "ld.lld"):
        write_script(
            build_directory / "tools" / name, f'{commands}\nexec {CLANG.get_tool_path(name)} "$@"'
        )
    build_directory.env["COMPILER_PATH"] = str(build_directory / "tools")


def assert_fails_like_stock(build_directory, link):
    """Assert that `link` fails as under stock, ignoring temporary names. Return its stderr."""
    outcomes = []
    for launcher in ([], [PRUNER]):
        (build_directory / "app").write_text("previous build")
        result = build_directory.run(*launcher, *link, "-o", "app", status=None)
        stderr = re.sub(r"/pruner-\w+|-[0-9a-f]{6}\b", "", result.stderr)
        outcomes.append(
            (result.returncode, sorted(stderr.splitlines()), (build_directory / "app").exists())
        )
    assert outcomes[0] == outcomes[1] and outcomes[0][0]
    assert not list(build_directory.temporary_directory.glob("pruner-*"))
    return "\n".join(outcomes[0][1])


@pytest.mark.parametrize(
    "make_language",
    [
        lambda: make_openmp(devices="gfx90a"),
        lambda: make_openmp(devices="sm_90"),
        lambda: make_hip(LEGACY_DRIVER),
    ],
    ids=["amd", "nvidia", "hip-legacy"],
)
def test_failed_device_link_prints_stock_diagnostics(build_directory, make_language):
    language = make_language()
    main, kernel, _ = language.compile_units(build_directory)
    assert "scale" in assert_fails_like_stock(
        build_directory, language.make_link_command(main, kernel)
    )


def test_killed_linker_is_reported_like_stock(build_directory):
    language = make_openmp(devices="gfx90a")
    wrap_linkers(build_directory, "kill -TERM $$")
    link = language.make_link_command(*language.compile_units(build_directory))
    stock, pruned = (
        build_directory.run(*launcher, *link, status=1).stderr for launcher in ([], [PRUNER])
    )
    assert "Terminated" in stock and pruned.startswith(stock)


@BOTH_DRIVERS
def test_interrupt_leaves_no_process_or_file(build_directory, driver):
    language = make_hip(driver)
    wrap_linkers(build_directory, "env > variables; echo $$ >> pids; exec sleep 600")
    remote_env = {"PRUNER_SHARED": str(build_directory.root), "PRUNER_SHARED_TOKEN": "sesame"}
    link = build_directory.start(
        PRUNER,
        *language.make_link_command(*language.compile_units(build_directory)),
        env=remote_env,
    )
    wait_until(
        lambda: (build_directory / "pids").exists() and (build_directory / "pids").read_text()
    )
    link.send_signal(signal.SIGTERM)
    # The pipes close only when the driver and every shim have exited too.
    assert link.communicate(timeout=60) == ("", "") and link.returncode == -signal.SIGTERM
    wait_until(lambda: not any(map(is_running, (build_directory / "pids").read_text().split())))
    assert (
        not list(build_directory.temporary_directory.iterdir())
        and not (build_directory / "a.out").exists()
    )
    assert "sesame" not in (build_directory / "variables").read_text()


def is_running(pid):
    return Path(f"/proc/{pid}/exe").exists()


@pytest.mark.parametrize(
    "options",
    [["-Xoffload-linker", "-Map=side.map"], ["-Xoffload-linker", "--why-extract=side.map"]],
    ids=["map", "why-extract"],
)
def test_side_output_is_written_by_every_link(build_directory, options):
    language = make_openmp(devices="gfx90a")
    link = language.make_link_command(*language.compile_units(build_directory), *options)
    for _ in range(2):
        (build_directory / "side.map").write_text("")
        assert "is not on the allowlist" in build_directory.run_pruner(*link).stderr
        assert (build_directory / "side.map").read_text()


def test_save_temps_matches_stock(build_directory):
    language = make_openmp("-foffload-lto")
    link = language.make_link_command(
        *(build_directory / unit for unit in language.compile_units(build_directory)), "-save-temps"
    )
    for name, launcher in (("stock", []), ("pruned", [PRUNER])):
        (build_directory / name).mkdir()
        build_directory.run(*launcher, *link, cwd=build_directory / name)
    stock, pruned = (
        {path.name for path in (build_directory / name).iterdir()} for name in ("stock", "pruned")
    )
    assert stock == pruned and len(stock) > 5
    assert (build_directory / "stock/a.out").read_bytes() == (
        build_directory / "pruned/a.out"
    ).read_bytes()


def test_key_covers_library_found_by_search(build_directory):
    language = make_openmp(devices="gfx90a")
    main, kernel, _ = language.compile_units(build_directory)
    (build_directory / "host.cpp").write_text("int scale(int value) { return value; }")
    build_directory.run("clang++", "-c", "host.cpp")

    def create_library(path, factor, options="rcs"):
        (build_directory / path).parent.mkdir(exist_ok=True)
        (build_directory / path).unlink(missing_ok=True)
        (build_directory / "scale.cpp").write_text(
            f"int scale(int value) {{ return {factor} * value; }}"
        )
        device = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-nogpulib", "-flto", "-O2"]
        build_directory.run("clang++", *device, "-c", "scale.cpp")
        build_directory.run("llvm-ar", options, path, "scale.o")

    search_args = [
        arg for option in ("-La", "-Lb", "-lscale") for arg in ("-Xoffload-linker", option)
    ]
    link = language.make_link_command(main, kernel, "host.o", *search_args)
    counts = []
    for path, factor in (("b/libscale.a", 2), ("b/libscale.a", 3), ("a/libscale.a", 2)):
        create_library(path, factor)
        counts.append(link_and_compare_with_stock(build_directory, link))
    assert counts == [(1, 0), (1, 0), (0, 1)]
    create_library("a/libscale.a", 4, options="rcsT")
    assert (
        "a/libscale.a is not bitcode, a relocatable object or"
        in build_directory.run_pruner(*link).stderr
    )

    (build_directory / "pragma.cpp").write_text('#pragma comment(lib, "b/libscale.a")')
    build_directory.run("clang++", *language.flags, "-c", "pragma.cpp")
    stderr = build_directory.run_pruner(
        *language.make_link_command(main, kernel, "host.o", "pragma.o")
    ).stderr
    assert "an input names a library with #pragma comment(lib)" in stderr


@pytest.mark.parametrize("name", ["ptxas", "nvlink"])
def test_key_covers_tools_started_by_linker(build_directory, name):
    language = make_openmp("-foffload-lto", devices="sm_90")
    link = language.make_link_command(*language.compile_units(build_directory))
    (build_directory / "bin").mkdir()
    build_directory.env["PATH"] = f"{build_directory / 'bin'}:{build_directory.env['PATH']}"
    assert link_and_compare_with_stock(build_directory, link) == (1, 0)
    with open(
        shutil.copy(get_install_prefix("cuda") / "bin" / name, build_directory / "bin"), "ab"
    ) as file:
        file.write(b"another release")
    assert link_and_compare_with_stock(build_directory, link) == (1, 0)
    write_script(
        build_directory / "bin" / name, f'exec {get_install_prefix("cuda")}/bin/{name} "$@"'
    )
    assert f"{name} is a script" in build_directory.run_pruner(*link).stderr
