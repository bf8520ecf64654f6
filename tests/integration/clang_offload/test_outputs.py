"""Dry runs leave the user's outputs alone, and a link's outputs are reproducible."""

import pytest

from pruner.clang_offload.image_order import is_order_deterministic
from tests.support.build_directory import write_script
from tests.support.clang_programs import (
    LEGACY_DRIVER,
    NEW_DRIVER,
    link_and_compare_with_stock,
    make_hip,
    make_openmp,
    make_openmp_with_host_target,
)


@pytest.mark.parametrize(
    "output_args",
    [["-o", "a.out"], ["-oa.out"], ["--output=a.out"], ["--output", "a.out"], ["@output.rsp"], []],
)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_explain_preserves_output(build_directory, output_args, is_wrapped):
    language = make_hip(LEGACY_DRIVER)
    driver, *args = language.make_link_command(
        language.compile_unit(build_directory, "function", "-DFACTOR=2")
    )
    write_script(build_directory / "wrapper", f'exec env -u CCC_OVERRIDE_OPTIONS {driver} "$@"')
    (build_directory / "output.rsp").write_text("-o a.out")
    outputs = [build_directory / name for name in ("a.out", "commands.json", "messages.dia")]
    for path in outputs:
        path.write_text("previous build")
    args += ["-MJ", "commands.json", "--serialize-diagnostics", "messages.dia"]
    compiler = build_directory / "wrapper" if is_wrapped else driver
    report = build_directory.read_json_report(
        "explain", compiler, *args, "--emit-static-lib", *output_args
    )
    assert [path.read_text() for path in outputs] == ["previous build"] * 3
    assert is_wrapped or (report["output"], len(report["device_links"])) == ("a.out", 2)


@pytest.mark.parametrize(
    "make_language", [make_openmp, lambda: make_hip(LEGACY_DRIVER)], ids=["openmp", "hip-legacy"]
)
@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_dependency_file_names_only_existing_files(build_directory, make_language, linker):
    language = make_language()
    link = language.make_link_command(
        *language.compile_units(build_directory),
        f"-fuse-ld={linker}",
        "-Wl,--dependency-file=app.d",
    )
    build_directory.run_pruner(*link, "-o", "app")
    target, *dependencies = (build_directory / "app.d").read_text().partition("\n\n")[0].split()
    paths = [path for path in dependencies if path != "\\"]
    assert target == "app:" and "kernel.o" in paths
    assert all((build_directory / path).exists() for path in paths)


@pytest.mark.parametrize("flags", [[], ["-flto"]], ids=["elf", "bitcode"])
def test_image_order_follows_targets_in_objects(build_directory, flags):
    languages = {
        "gpus": make_openmp(),
        "host": make_openmp_with_host_target(),
        "hip": make_hip(NEW_DRIVER),
    }
    for name, language in languages.items():
        language.compile_unit(build_directory, "function", "-DFACTOR=2", *flags, out=f"{name}.o")
    build_directory.run("llvm-ar", "rc", "libhost.a", "host.o")

    def check_inputs(*args):
        return is_order_deterministic(
            [arg if arg[0] == "-" else str(build_directory / arg) for arg in args]
        )

    assert check_inputs("gpus.o") and check_inputs("hip.o") and check_inputs("gpus.o", "libhost.a")
    assert not check_inputs("gpus.o", "host.o")
    assert not check_inputs("gpus.o", "--whole-archive", "libhost.a")
    assert not check_inputs("gpus.o", "hip.o")


def test_unnamed_target_gives_stock_image_order(build_directory):
    units = make_openmp_with_host_target().compile_units(build_directory)
    link = make_openmp(devices="gfx90a").make_link_command(*units)
    assert [link_and_compare_with_stock(build_directory, link) for _ in range(2)] == [
        (1, 0),
        (0, 1),
    ]
