"""Parses and classifies driver commands, and replaces their inputs with placeholders."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pruner.errors import PassThroughError
from pruner.invocation import classification, options
from pruner.sycl.link import placeholders


def parse_command(line):
    for name in ("a.o", "b.o", "libk.a"):
        Path(name).touch()
    return placeholders.parse_link_command(classification.Invocation(["true", *line.split()]))


@given(st.lists(st.sampled_from([*options.TRAITS, "a.o", "-Wl,x,y", "-Lx", "-", "", "-O2"])))
def test_parsing_preserves_all_arguments_in_order(args):
    assert [arg for option in options.parse_options(args) for arg in option.args] == args


def test_aliases_parse_to_canonical_option():
    args = ["-Lx", "-L", "x", "--library-directory", "x", "--library-directory=x"]
    assert [(option.name, option.value) for option in options.parse_options(args)] == [
        ("-L", "x")
    ] * 4


def test_placeholders_keep_positions_of_inputs_and_directories():
    command = parse_command("a.o b.o -Lx -Wl,-Bstatic,libk.a -MF a.o -xHost b.o -lm")
    assert command.args == (
        *("-Wl,--pruner-mask-0", "-L/pruner-folder-1", "-Wl,-Bstatic", "-Wl,--pruner-mask-2"),
        *("-MF", "a.o", "-xHost", "-Wl,--pruner-mask-3", "-lm"),
    )
    linker_args = ["--pruner-mask-0", "-L/pruner-folder-1", "--pruner-mask-2"]
    assert command.expand_placeholders(linker_args) == ["a.o", "b.o", "-Lx", "libk.a"]


def test_recorded_command_line_is_restored():
    line = "k.cpp a.o b.o -Lx -Wl,-rpath,/y -g"
    command = parse_command(line)
    recorded = f"clang -### {placeholders.RDC_PROBE_OBJECT} {' '.join(command.args)}"
    assert command.expand_placeholders([recorded]) == [f"clang {line}"]


def test_objects_record_number_of_preceding_sources():
    command = parse_command("a.o -x c++ k.txt -x none b.o m.cpp")
    assert (command.sources, command.sources_before) == (("k.txt", "m.cpp"), {"b.o": 1})


@pytest.mark.parametrize("line", ["-v", "-c a.cpp b.cpp", "-c a.cpp a.o"])
def test_command_without_link_inputs_passes_through(line):
    with pytest.raises(PassThroughError):
        parse_command(line)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("bin/icpx -fsycl a.o", classification.SYCL_LINK),
        ("ccache bin/icpx -fsycl a.o -Xlinker -E", classification.SYCL_LINK),
        ("bin/icpx a.o --config sycl.cfg", classification.SYCL_LINK),
        ("bin/icpx -fsycl -fno-sycl a.o", classification.PASS_THROUGH),
        ("bin/icpx -fsycl -c a.cpp", classification.SYCL_COMPILE),
        ("bin/icpx -fsycl -fno-sycl -c a.cpp", classification.PASS_THROUGH),
        (
            "bin/icpx -fsycl -c a.cpp -fno-sycl-rdc -fsycl-targets=intel_gpu_pvc",
            classification.SYCL_LINK,
        ),
        (
            "ccache bin/icpx -fsycl -c a.cpp -fno-sycl-rdc -fsycl-targets=spir64_gen",
            classification.CACHED_COMPILE,
        ),
        ("bin/icpx -fsycl -print-file-name=x", classification.PASS_THROUGH),
        ("bin/x86_64-linux-gnu-g++-12 a.o", classification.PASS_THROUGH),
        ("elsewhere/icpx a.o", classification.COMPILER_WRAPPER),
        ("elsewhere/icpx -c a.cpp", classification.PASS_THROUGH),
    ],
)
def test_command_is_classified(line, kind):
    for name in ("bin/icpx", "bin/compiler/clang", "bin/x86_64-linux-gnu-g++-12", "elsewhere/icpx"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(b"\x7fELF")
        Path(name).chmod(0o755)
    Path("sycl.cfg").write_text("# on\r\n-fsycl\r\n")
    assert classification.classify_command(classification.Invocation(line.split())) == kind
