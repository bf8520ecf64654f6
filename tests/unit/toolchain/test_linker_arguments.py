"""Finds the inputs of a linker command, and parses the linker's trace of them."""

from pathlib import Path

from pruner.toolchain import linker_arguments, linker_trace


def list_inputs(*args):
    return [
        (linker_input.path, linker_input.is_whole_archive)
        for linker_input in linker_arguments.find_inputs(args)
    ]


def test_option_values_are_not_inputs():
    line = ["-o", "a.o", "-Map", "b.o", "--exclude-libs", "c.a", "-b", "binary", "d.o", "-b", "elf"]
    assert list_inputs(*line, "e.o") == [("e.o", False)]


def test_inputs_follow_scripts_and_linker_state():
    Path("lib é").mkdir()
    Path("lib é/libk.a").write_bytes(b"!<arch>\n")
    Path("lib é/libs.so").write_text('/* é */ GROUP ( "libk.a" , AS_NEEDED(-lk) loop.ld )\r\n')
    Path("loop.ld").write_text("INPUT(loop.ld)")
    line = [
        "-Llib é",
        "--push-state",
        "--whole-archive",
        "-ls",
        "--pop-state",
        "-Bstatic",
        "-ls",
        "-lk",
    ]
    assert list_inputs(*line) == [("lib é/libk.a", True)] * 2 + [("lib é/libk.a", False)]


def test_trace_splits_names_with_parentheses_at_existing_file():
    for name in ("libk.a", "lib(2).a", "a(1).o"):
        Path(name).touch()
    lines = ["libk.a(k(1).o)", "trace: lib(2).a(k.o)", "(libk.a)old.o", "a(1).o", "mode (elf)"]
    expected = [
        ("libk.a", "k(1).o"),
        ("lib(2).a", "k.o"),
        ("libk.a", "old.o"),
        ("a(1).o", ""),
        None,
    ]
    assert list(map(linker_trace.parse_input_name, lines)) == expected
