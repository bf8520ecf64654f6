"""Generated link commands match stock in exit status, images, symbols and the output file."""

import random

import pytest

from pruner.invocation import options
from tests.support.build_directory import (
    NO_RDC,
    NO_WHOLE_ARCHIVE,
    NON_STRICT,
    PER_KERNEL,
    WHOLE_ARCHIVE,
    read_kernel_images,
)

# Other options get `decoy.o` as their value, which a wrong option table would treat as an input.
VALUES = {"-l": "m", "-z": "now", "-L": "lib", "--library-directory": "lib"}
# With these options, the toolchain would use `decoy.o` as an output, a prefix or a script.
EXCLUDED_OPTIONS = (
    "-o",
    "--output",
    "-B",
    "--prefix",
    "-x",
    "--language",
    "-T",
    "-Xlinker",
    "--for-linker",
)
VALUE_OPTIONS = sorted(
    name
    for name, traits in options.TRAITS.items()
    if traits == options.TAKES_VALUE and not name.endswith("*") and name not in EXCLUDED_OPTIONS
)
SWITCHES = [
    *([flag] for flag in (NO_RDC, NO_RDC, PER_KERNEL, "-O0", "-s", "-fuse-ld=lld", "-pthread")),
    *([flag] for flag in ("-fsycl-device-code-split=off", "-Wl,--gc-sections", "-xHost")),
    ["-Wl,-soname,decoy.o"],
    ["-Xlinker", "-rpath", "-Xlinker", "lib"],
    ["-Wl,-u,_Z6submitILi4EEvPl"],
]
INPUTS = [
    *([name] for name in ("bare1.o", "bare2.o", "plain.o", "queue.o", "lib/libk.a", "@list.rsp")),
    ["-Llib", "-lk"],
    [WHOLE_ARCHIVE, "lib/libk.a", NO_WHOLE_ARCHIVE],
    ["-Wl,--start-group", "lib/libk.a", "-Wl,--end-group"],
]
INVALID_ARGS = [
    ["absent.o"],
    ["-lnothere"],
    ["bare1.o", "bare1.o"],
    ["-no-such-option"],
    ["lib"],
    ["-z"],
]


def generate_link_command(seed):
    generator = random.Random(seed)
    arg_groups = [
        *generator.sample(INPUTS, generator.randint(1, 4)),
        *generator.sample(SWITCHES, generator.randint(0, 3)),
    ]
    for name in generator.sample(VALUE_OPTIONS, generator.randint(0, 1)):
        arg_groups.append([name, VALUES.get(name, "decoy.o")])
    arg_groups += generator.sample(INVALID_ARGS, generator.random() < 0.25)
    generator.shuffle(arg_groups)
    kind = "-fsycl-link" if generator.random() < 0.15 else "-shared"
    return ["icpx", "-fsycl", kind, "-o", "out", *(arg for group in arg_groups for arg in group)]


def run_and_describe_output(build_directory, *argv):
    output = build_directory / "out"
    output.write_text("old")
    status = build_directory.run(*argv, env=NON_STRICT, status=None).returncode
    if status or not output.read_bytes().startswith(b"\x7fELF"):
        return status, output.read_bytes() if output.exists() else None
    symbols = build_directory.run("nm", "-g", "-j", "--defined-only", "out").stdout
    return status, read_kernel_images(output), symbols


@pytest.mark.parametrize("seeds", [range(10), range(10, 20)], ids=str)
def test_generated_commands_match_stock(build_directory, seeds):
    (build_directory / "lib").mkdir()
    build_directory.create_archive(
        "lib/libk.a",
        build_directory.compile_minimal_kernel(4, kernels=2),
        build_directory.compile_minimal_kernel(6),
    )
    (build_directory / "list.rsp").write_text(f"{build_directory.compile_minimal_kernel(3)}\n")
    (build_directory / build_directory.compile_minimal_kernel(9)).rename(
        build_directory / "decoy.o"
    )
    build_directory.compile_minimal_kernel(1)
    build_directory.compile_minimal_kernel(2)
    build_directory.compile_host_units()
    for seed in seeds:
        argv = generate_link_command(seed)
        assert run_and_describe_output(build_directory, "pruner", *argv) == run_and_describe_output(
            build_directory, *argv
        ), " ".join(argv)
    stats = build_directory.consume_stats()
    assert stats["units_pruned"] > 0 and "internal-error" not in stats["fallbacks"]


def test_previous_output_is_kept_or_removed_as_stock_does(each_build_directory):
    build_directory = each_build_directory
    (build_directory / "bad.cpp").write_text("int f() { return absent; }")
    link_argv = [
        "icpx",
        "-fsycl",
        "-shared",
        "-o",
        "out",
        build_directory.compile_minimal_kernel(1),
    ]
    outcomes = set()
    for invalid_args in (
        ["-lnothere", "-fuse-ld=lld"],
        [
            "-lnothere",
            build_directory.create_archive("libk.a", build_directory.compile_minimal_kernel(2)),
        ],
        ["-Xspirv-translator", "-no-such-option"],
        ["absent.o"],
        ["bad.cpp"],
    ):
        outcomes.add(
            expected := run_and_describe_output(build_directory, *link_argv, *invalid_args)
        )
        assert (
            run_and_describe_output(build_directory, "pruner", *link_argv, *invalid_args)
            == expected
        ), invalid_args
    assert outcomes == {(1, None), (1, b"old")}
    host_only_link = [
        *link_argv[:-1],
        build_directory.create_archive("libhost.a", build_directory.compile_sycl_object("plain")),
        "-lnothere",
    ]
    assert run_and_describe_output(
        build_directory, "pruner", *host_only_link
    ) == run_and_describe_output(build_directory, *host_only_link)
