"""Replays the preprocessor's state at the end of a PCH, which `clang -E` cannot load.

With that state, the preprocessor shows what a pass would parse after the PCH. It skips the
precompiled headers, so it takes a fraction of the time of a full run.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pruner.sycl.compile import cc1
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.context import CompileContext
from pruner.sycl.compile.prefixes import TokenSerializer
from pruner.sycl.compile.preprocessed import Segment

_MACRO_DIRECTIVE = re.compile(rb"^#(?:define|undef) (\w+).*", re.M)
_UNDEFINED_NAME = re.compile(rb"\n#undef (\w+)")
_PRAGMA_ONCE = re.compile(rb"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.M)
_CONDITIONAL = re.compile(rb"^[ \t]*#[ \t]*(if|endif)", re.M)
# glibc's <assert.h> has no include guard, so it declares its functions again after a PCH.
_REDECLARATIONS = re.compile(
    rb"(?:\0[^\0]*/assert\.h\0True\0|[\s}]"
    rb'|extern "C(?:\+\+)?" \{|extern void __assert\w* ?\([^;{]*;)*+'
)


class PreprocessorState(NamedTuple):
    header: str
    """Directives that set each macro which the PCH changes, and `__COUNTER__`."""
    once_paths: Sequence[str]
    """The precompiled files that have `#pragma once`."""
    diagnostics: str

    def find_macro_names(self) -> set[bytes]:
        return set(_UNDEFINED_NAME.findall(os.fsencode(self.header)))

    def add_to_command(self, context: CompileContext, argv: Argv) -> list[str]:
        """Return the pass `argv` with options that start its preprocessor in this state."""
        header_path = context.workspace.create_file(os.fsencode(self.header), ".h")
        empty_path = context.workspace.create_file(b"", ".h")
        remaps = [
            arg for path in self.once_paths for arg in ("-remap-file", f"{path};{empty_path}")
        ]
        return cc1.add_options([*argv[:2], "-include", header_path, *argv[2:]], *remaps)


def create_state(
    directives: bytes, macros: bytes, counter: int, files: Mapping[str, bytes], diagnostics: str
) -> PreprocessorState:
    """Describe the state after `files`, from their `-dD` `directives` and their `-dM` `macros`.

    `-dD` alone would not do, since it does not show what `#pragma pop_macro` restores.
    """
    definitions = {match[1]: match[0] for match in _MACRO_DIRECTIVE.finditer(macros)}
    lines = [b"#pragma clang system_header", *[b"#if __COUNTER__\n#endif"] * counter]
    for name in dict.fromkeys(_MACRO_DIRECTIVE.findall(directives)):
        lines += [b"#undef " + name, definitions.get(name, b"")]
    once_paths = [path for path, text in files.items() if _has_pragma_once(text)]
    return PreprocessorState(os.fsdecode(b"\n".join([*lines, b""])), once_paths, diagnostics)


def are_remainders_equivalent(expected: Sequence[Segment], actual: Sequence[Segment]) -> bool:
    """Return True if `actual`, which follows a PCH, means what `expected` does after the prefix."""
    expected_tokens, actual_tokens = (
        TokenSerializer().serialize_segments(segments) for segments in (expected, actual)
    )
    extra_size = len(actual_tokens) - len(expected_tokens)
    return actual_tokens.endswith(expected_tokens) and bool(
        _REDECLARATIONS.fullmatch(actual_tokens, 0, extra_size)
    )


def _has_pragma_once(text: bytes) -> bool:
    """Return True if `text` has `#pragma once` outside any conditional, such as a guard."""
    if not (pragma := _PRAGMA_ONCE.search(text)):
        return False
    conditionals = _CONDITIONAL.findall(text, 0, pragma.start())
    return conditionals.count(b"if") == conditionals.count(b"endif")
