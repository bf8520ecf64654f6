"""The parts of an action's cache key, and the reasons why an action is uncacheable."""

from pathlib import Path

import pytest

from pruner.cache.storage import Cache
from pruner.config import Settings
from pruner.engine.graph.nodes import Action, InputArg, OutputArg, make_artifact
from pruner.engine.implicit_inputs import ImplicitInputs
from pruner.engine.keys import KeyCalculator
from tests.support.mock_tools import create_mock_tool


def compute_action_key(program, *options, content=b"image"):
    args = (
        InputArg("", make_artifact(content, ".bc", "image")),
        "-o",
        OutputArg("", ".spv"),
        *options,
    )
    return KeyCalculator(Cache(Settings(cache=False))).compute_key(Action(program, args))


def list_changed_parts(first, second):
    return [name for name in first._fields if getattr(first, name) != getattr(second, name)]


def test_each_change_affects_one_key_part(monkeypatch):
    program = create_mock_tool()
    base_key = compute_action_key(program)
    assert (
        not base_key.uncacheable_reason
        and compute_action_key(create_mock_tool("other/llvm-spirv")) == base_key
    )
    assert list_changed_parts(base_key, compute_action_key(program, content=b"edited")) == [
        "inputs"
    ]
    assert list_changed_parts(base_key, compute_action_key(program, "-O1")) == ["flags"]
    assert list_changed_parts(
        base_key, compute_action_key(create_mock_tool("new/llvm-spirv", b"LLVM ERROR!"))
    ) == ["tools"]
    monkeypatch.setenv("UNRELATED", "1")
    assert compute_action_key(program) == base_key
    monkeypatch.setenv("LLVM_OPTION", "1")
    assert list_changed_parts(base_key, compute_action_key(program)) == ["environment"]


@pytest.mark.parametrize(
    "options",
    [
        ["data"],
        ["@data"],
        ["--table=data"],
        ["-x./data"],
        ["-options", "-a -table data -b"],
        ["--bo='-table=other,data'"],
        ["@outer list"],
    ],
    ids=" ".join,
)
def test_key_covers_file_in_any_option_syntax(options):
    program, keys = create_mock_tool(), []
    Path("outer list").write_text('"@inner"\r\n')
    Path("inner").write_text("@data @inner")
    for content in ("one", "two"):
        Path("data").write_text(content)
        keys.append(compute_action_key(program, *options))
    assert list_changed_parts(*keys) == ["libraries"] and not keys[0].uncacheable_reason


def test_key_covers_file_path_except_for_bitcode_libraries():
    program = create_mock_tool()
    for directory in ("a", "b"):
        Path(directory).mkdir()
        Path(directory, "table").write_text("same")
        Path(directory, "lib.bc").write_bytes(b"BC\xc0\xde")
    assert list_changed_parts(
        compute_action_key(program, "a/table"), compute_action_key(program, "b/table")
    ) == ["flags"]
    assert compute_action_key(program, "a/lib.bc") == compute_action_key(program, "b/lib.bc")


def test_scripts_and_unidentified_tools_are_uncacheable():
    script = Path(create_mock_tool("script/llvm-spirv"))
    script.write_text("#!/bin/sh\n# LLVM ERROR\n")
    for program in (
        str(script),
        create_mock_tool("caller/llvm-spirv", b""),
        create_mock_tool("bin/unheard-of"),
    ):
        assert "is a script, an unknown tool" in compute_action_key(program).uncacheable_reason
    assert (
        "incomplete installation"
        in compute_action_key(
            create_mock_tool("bin/opencl-aot", b"clCreateProgramWithIL")
        ).uncacheable_reason
    )


@pytest.mark.parametrize(
    ("options", "variables", "settings"),
    [
        (["-options", "-igc_opts 'ShaderDumpEnable=1'"], {}, ""),
        (["-allow_caching"], {}, ""),
        (["-options", "-Iinclude"], {}, ""),
        (["-options", "-I include"], {}, ""),
        (["-log", "absent/log"], {}, ""),
        ([], {"IGC_ShaderDumpEnable": "1"}, ""),
        ([], {"IGC_ShaderOverride": "1"}, ""),
        ([], {"NEOReadDebugKeys": "1", "DumpKernels": "1"}, ""),
        ([], {}, "DumpKernels = 1\r\n"),
    ],
)
def test_action_with_side_effects_is_uncacheable(monkeypatch, options, variables, settings):
    Path("include").mkdir()
    assert not ImplicitInputs("ocloc", ["-device", "include"], []).uncacheable_reason
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    Path("igdrcl.config").write_text(settings)
    assert ImplicitInputs("ocloc", options, []).uncacheable_reason


def test_disabled_dump_setting_is_cacheable(monkeypatch):
    monkeypatch.setenv("IGC_ShaderDumpEnable", "0")
    inputs = ImplicitInputs(
        "ocloc", ["-options", "-cl-opt-disable -ze-opt-large-register-file"], []
    )
    assert not inputs.uncacheable_reason and "/tmp/IntelIGC/debugFlags/Options.txt" in inputs.files


def test_entry_names_differ_between_releases(monkeypatch):
    action_key = compute_action_key(create_mock_tool())
    current_name = action_key.get_entry_name("action")
    monkeypatch.setattr("pruner.cache.entry.__version__", "0.3.0")
    assert action_key.get_entry_name("action") != current_name
