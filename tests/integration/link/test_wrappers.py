"""Behind a wrapper or a shim, pruner acts on the command that the real driver receives."""

import shutil
from pathlib import Path

import pytest

from fixtures.toolchains import get_tool_path
from tests.support.build_directory import (
    NO_RDC,
    NON_STRICT,
    PRUNER,
    assert_same_images,
    read_images,
    read_kernel_images,
    write_script,
)

WRAPPERS = {
    "adds": ("", f'exec icpx -fsycl {NO_RDC} "$@"'),
    "reverses": ("-fsycl", 'for a; do case $a in *.o) o="$a $o";; *) r="$r $a";; esac; done\n'
                 "exec icpx $r $o"),
    "drops": ("-fsycl -own", 'for a; do case $a in -own|bare2.o) ;; *) r="$r $a";; esac; done\n'
              "exec icpx $r"),
    "rewrites": ("-fsycl", 'exec icpx $(echo "$@" | sed s/bare2/bare3/)'),
    "writes a response file": ("-fsycl", 'echo "$@" > rsp; icpx @rsp; s=$?; rm rsp; exit $s'),
    "runs commands before and after": (
        "-fsycl", 'icpx --version > version && icpx "$@" && for last; do :; done && strip "$last"'
    ),
    "sets a variable": ("-fsycl -lk", 'LIBRARY_PATH=lib exec icpx "$@"'),
}  # fmt: skip


@pytest.mark.parametrize("name", WRAPPERS)
def test_link_uses_arguments_from_wrapper(build_directory, name):
    flags, body = WRAPPERS[name]
    write_script(build_directory / "cxx", f"echo >> runs\n{body}")
    (build_directory / "lib").mkdir()
    build_directory.create_archive("lib/libk.a", build_directory.compile_minimal_kernel(3))
    args = [
        NO_RDC,
        "-shared",
        build_directory.compile_minimal_kernel(1),
        build_directory.compile_host_object("plain"),
        build_directory.compile_minimal_kernel(2),
        *flags.split(),
    ]
    build_directory.run("./cxx", *args, "-o", "stock")
    assert build_directory.run_pruner("./cxx", *args, "-o", "pruned").stderr == ""
    assert_same_images(build_directory / "stock", build_directory / "pruned")
    assert len(read_images(build_directory / "pruned")) < len(
        read_images(build_directory / "stock")
    )
    assert (build_directory / "runs").read_text() == "\n\n"
    has_symtab = [
        ".symtab" in build_directory.run("readelf", "-S", program).stdout
        for program in ("stock", "pruned")
    ]
    assert has_symtab[0] == has_symtab[1]


def test_wrapper_that_reorders_search_directories_selects_library(each_build_directory):
    build_directory = each_build_directory
    write_script(
        build_directory / "cxx",
        'for a; do case $a in -Lsystem) ;; *) r="$r $a";; esac; done\nexec icpx $r -Lsystem',
    )
    for directory, unit in (
        ("system", build_directory.compile_sycl_object("groups")),
        ("store", build_directory.compile_sycl_object("basic")),
    ):
        (build_directory / directory).mkdir()
        build_directory.create_archive(f"{directory}/libdep.a", unit)
    library = ["-Lsystem", "-Lstore", "-Wl,--whole-archive", "-ldep", "-Wl,--no-whole-archive"]
    build_directory.run_pruner(
        "./cxx", "-fsycl", *build_directory.compile_host_units(), *library, "-o", "pruned"
    )
    assert (
        "sine: 909" in build_directory.run_program("pruned")
        and build_directory.consume_stats()["units_pruned"] > 0
    )


def test_explain_handles_env_as_wrapper(build_directory):
    args = [
        "env",
        "A=1",
        "icpx",
        "-fsycl",
        "-shared",
        build_directory.compile_minimal_kernel(1),
        build_directory.compile_host_object("plain"),
    ]
    build_directory.run_pruner(*args)
    assert build_directory.consume_stats()["units_pruned"] == 1
    assert [
        unit["verdict"] for unit in build_directory.read_json_report("explain", *args)["units"]
    ] == ["needed", "empty"]


def test_non_sycl_link_behind_wrapper_runs_as_stock(build_directory):
    # The response file exceeds ARG_MAX.
    (build_directory / "many.rsp").write_text(
        build_directory.compile_host_object("plain") + f" -D{'x' * 100_000}" * 30
    )
    for args, status in ((["-shared", "@many.rsp"], 0), (["plain.o"], 1), (["absent.o"], 1)):
        stock = build_directory.run("env", "icpx", *args, status=status)
        assert (
            build_directory.run_pruner("env", "icpx", *args, status=status).stderr == stock.stderr
        )
    assert build_directory.consume_stats()["links"] == 0


def test_failure_behind_wrapper_is_reported_once(build_directory):
    args = ["env", "icpx", "-fsycl", "-save-temps", build_directory.compile_minimal_kernel(1)]
    assert build_directory.run_pruner(*args, status=2).stderr == (
        "pruner: error: strict mode forbids a stock link: unsupported-option: -save-temps\n"
    )


@pytest.mark.parametrize(
    ("body", "status"),
    [("exit 3", 3), ('icpx "$@" || exit 42', 42), ('icpx "$@" || exit 1', 1), ('icpx "$@"; :', 0)],
)
def test_failing_wrapper_runs_once_and_keeps_exit_status(build_directory, body, status):
    write_script(build_directory / "cxx", f"echo >> runs; {body}")
    linker = write_script(build_directory / "ld.failing", "exit 9")
    build_directory.run_pruner(
        "./cxx",
        "-fsycl",
        f"--ld-path={linker}",
        build_directory.compile_minimal_kernel(1),
        status=status,
    )
    assert (build_directory / "runs").read_text() == "\n" and not list(
        build_directory.path.glob(".*")
    )


@pytest.mark.parametrize(
    "body",
    [
        'exec env -u CCC_OVERRIDE_OPTIONS icpx "$@"',
        # As in a container, where pruner's file descriptors are not accessible.
        'export CCC_OVERRIDE_OPTIONS="$(echo "$CCC_OVERRIDE_OPTIONS" | sed s,/proc,/none,g)"\n'
        'exec icpx "$@"',
    ],
    ids=["hides the variable", "hides pruner"],
)
def test_driver_that_cannot_call_back_links_as_stock(build_directory, body):
    write_script(build_directory / "cxx", body)
    result = build_directory.run_pruner(
        "./cxx",
        "-fsycl",
        "-shared",
        build_directory.compile_minimal_kernel(1),
        "-o",
        "pruned",
        env=NON_STRICT,
    )
    assert "pruner: linking as stock: wrapper: " in result.stderr
    assert read_kernel_images(build_directory / "pruned") and build_directory.consume_stats()[
        "fallbacks"
    ] == {"wrapper": 1}
    assert not list(build_directory.path.glob(".*"))


def test_remote_cache_token_is_hidden_from_wrapper(build_directory):
    write_script(build_directory / "cxx", 'env > environment; exec icpx "$@"')
    env = {"PRUNER_SHARED": "http://127.0.0.1:1/", "PRUNER_SHARED_TOKEN": "s3cret"}
    result = build_directory.run_pruner(
        "./cxx", "-fsycl", "-shared", build_directory.compile_minimal_kernel(1), env=env
    )
    assert "remote cache disabled for this link" in result.stderr
    assert "s3cret" not in (build_directory / "environment").read_text()


@pytest.mark.parametrize("option_source", ["ICPXCFG", "--config", "nested", "__INTEL_POST_CFLAGS"])
def test_unsupported_option_in_config_or_environment_is_detected(build_directory, option_source):
    default_config = Path(build_directory.env["ICPXCFG"]).read_text()
    (build_directory / "inner.cfg").write_text("-save-temps\r\n")
    (build_directory / "custom.cfg").write_text(
        f"{default_config} {'@inner.cfg' if option_source == 'nested' else '-save-temps'}"
    )
    env = {
        "--config": {},
        "__INTEL_POST_CFLAGS": {option_source: "-save-temps"},
    }.get(option_source, {"ICPXCFG": str(build_directory / "custom.cfg")})
    flags = ["--config", "./inner.cfg"] if option_source == "--config" else []
    result = build_directory.link_with_pruner(
        *flags, "-shared", build_directory.compile_minimal_kernel(1), env=env, status=2
    )
    assert "unsupported-option: -save-temps" in result.stderr


@pytest.mark.parametrize("order", ["shims", "shims ccache", "ccache shims", "shims wrapper"])
def test_shim_intercepts_compiler(build_directory, order):
    assert "export PATH=" in build_directory.run_pruner("shims", "shims").stdout
    (build_directory / "ccache").mkdir()
    (build_directory / "ccache/icpx").symlink_to(get_tool_path("ccache"))
    # It runs the first icpx on PATH, which is the shim again.
    write_script(build_directory / "wrapper/icpx", 'echo >> runs; exec icpx "$@"')
    directories = ":".join(str(build_directory / name) for name in order.split())
    build_directory.env |= {
        "PATH": f"{directories}:{build_directory.env['PATH']}",
        "CCACHE_DIR": str(build_directory.root / "ccache"),
    }
    (build_directory / "host.cpp").write_text("int host;")
    for _ in range(2):
        build_directory.run("icpx", "-fPIC", "-c", "host.cpp")
    build_directory.run(
        "icpx",
        "-fsycl",
        NO_RDC,
        "-shared",
        build_directory.compile_minimal_kernel(1),
        "host.o",
        "-o",
        "pruned",
    )
    assert (
        len(read_images(build_directory / "pruned")) == 1
        and build_directory.consume_stats()["units_pruned"] == 1
    )
    build_directory.run_pruner(
        "icpx", "-fsycl", NO_RDC, "-shared", "bare1.o", "host.o", "-o", "pruned"
    )
    assert build_directory.consume_stats()["links"] == 1
    if "ccache" in order:
        mode = "preprocessed" if order.startswith("ccache") else "direct"
        assert f"{mode}_cache_hit\t1" in build_directory.run("ccache", "--print-stats").stdout
    if "wrapper" in order:
        assert (build_directory / "runs").read_text() == "\n" * 4


def test_shims_overwrite_no_file_and_do_not_recurse(build_directory):
    write_script(build_directory / "occupied/icx", "")
    assert (
        "occupied/icx: already exists"
        in build_directory.run_pruner("shims", "occupied", status=2).stderr
    )
    for directory in ("one", "two", "two"):
        build_directory.run_pruner("shims", directory)
    path = f"{build_directory / 'one'}:{build_directory / 'two'}:{Path(PRUNER).parent}"
    result = build_directory.run(
        build_directory / "one/icpx", "-c", "a.cpp", env={"PATH": path}, status=127
    )
    assert "icpx: no such compiler on PATH" in result.stderr
    assert shutil.which("icx", path=build_directory / "occupied")


def test_symlink_to_shim_runs_that_shims_compiler(build_directory):
    # Like the real one, this dpclang++ is a small program that starts the driver.
    write_script(
        build_directory / "real/dpclang++", f'exec {build_directory.compiler.prefix}/bin/icpx "$@"'
    )
    write_script(build_directory / "real/clang", "exit 9")
    build_directory.env["PATH"] = f"{build_directory / 'real'}:{build_directory.env['PATH']}"
    shims_output = build_directory.run_pruner("shims", "shims").stdout
    assert (
        "not on PATH: dpclang" in shims_output
        and not (build_directory / "shims/dpclang").is_symlink()
    )
    (build_directory / "bin").mkdir()
    for name, target in {"c++": "../shims/icpx", "CC": "c++", "clang": "../shims/icpx"}.items():
        (build_directory / "bin" / name).symlink_to(target)
    link_args = [
        "-fsycl",
        NO_RDC,
        "-shared",
        build_directory.compile_minimal_kernel(1),
        build_directory.compile_sycl_object("queue"),
        "-o",
        "pruned",
    ]
    build_directory.link_with_stock(*link_args[1:-2])
    env = {"PATH": f"{build_directory / 'bin'}:{build_directory.env['PATH']}"}
    for compiler_argv in (
        ["bin/c++"],
        ["CC"],
        [PRUNER, "c++"],
        [PRUNER, "clang"],
        ["shims/dpclang++"],
    ):
        build_directory.run(*compiler_argv, *link_args, env=env)
        assert_same_images(build_directory / "stock", build_directory / "pruned")
        assert build_directory.consume_stats()["units_pruned"] == 1
        (build_directory / "pruned").unlink()
