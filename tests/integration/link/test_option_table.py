"""Compares the option table with the real drivers."""

import re

from pruner.invocation import options


def is_value_required(build_directory, name):
    stderr = build_directory.run(
        build_directory.compiler.get_tool_path("clang++"), "--intel", "--version", name, status=None
    ).stderr
    if "unknown argument" in stderr or "unsupported option" in stderr:
        return None
    return "is missing (expected 1 value)" in stderr


def test_table_has_every_option_that_takes_a_value(each_build_directory):
    build_directory = each_build_directory
    driver = [build_directory.compiler.get_tool_path("clang++"), "--intel"]
    completions = build_directory.run(*driver, "--autocomplete=-").stdout.splitlines()
    names = [line.partition("\t")[0] for line in completions]
    terminating_options = r"-W...|--$|-f?help|--(config|driver-mode|rsp-quoting)"
    names = [
        n
        for n in names
        if not re.match(terminating_options, n) and not options.get_traits(n) & options.NO_LINK
    ]
    # One run shows which options consume the next argument; mismatches are then queried singly.
    (build_directory / "all.rsp").write_text(
        "".join(f"{name} absent{n}.o\n" for n, name in enumerate(names))
    )
    stderr = build_directory.run(*driver, "-###", "@all.rsp", status=1).stderr
    missing_file_indices = set(
        map(int, re.findall(r"no such file or directory: 'absent(\d+)", stderr))
    )
    assert len(missing_file_indices) > 2000
    for index, name in enumerate(names):
        has_value_trait = bool(options.get_traits(name) & options.TAKES_VALUE)
        if has_value_trait == (index in missing_file_indices):
            assert is_value_required(build_directory, name) in (has_value_trait, None), name


def test_value_trait_of_each_option_matches_driver(build_directory):
    for name, traits in options.TRAITS.items():
        if not name.endswith("*") and name != "--":
            assert is_value_required(build_directory, name) in (
                bool(traits & options.TAKES_VALUE),
                None,
            ), name
