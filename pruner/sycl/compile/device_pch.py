"""Makes a device pass work with a PCH, which icpx does not support by itself."""

import re
from functools import cache

from pruner.formats.device import bitcode
from pruner.formats.region import Region
from pruner.sycl.compile import device_code
from pruner.sycl.compile.device_code import Baseline
from pruner.sycl.compile.pch import PchSpec
from pruner.sycl.compile.prefixes import Prefix
from pruner.sycl.compile.preprocessed import Segment, TranslationUnit

# clang crashes when it reads these two builtins from a PCH. So the PCH names templates in their
# place, which `format_completion` defines.
_BUILTINS = ("field", "base")
_IGNORE_WARNINGS = (
    '#pragma clang diagnostic push\n#pragma clang diagnostic ignored "-Weverything"\n'
)
_RESTORE_WARNINGS = "#pragma clang diagnostic pop\n"
_DECLARATION = "template <class, unsigned> struct __pruner_{0};\n"
_MACRO = "-D__builtin_{0}_type(T,N)=::__pruner_{0}<T,(N)>::value"
_UNDEFINE = "#undef __builtin_{0}_type\n"
_DEFINITION = (
    "template <class __T, unsigned __N> struct __pruner_{0} {{\n"
    "  static decltype(__builtin_{0}_type(__T, __N)) value;\n}};\n"
)
_ASPECT_ENUM = re.compile(
    rb"enum class \[\[__sycl_detail__::sycl_type\(aspect\)\]\] \w+ \{[^}]*\};"
)
# oneMKL's inline host functions call into its libraries, which `has_host_only_reference` detects.
_ONEMKL_DIRECTORY = "/oneapi/mkl/"
_FUNCTION_BODY = re.compile(rb"\)[^;{)]*+\{")
_INLINE_ASSEMBLY = re.compile(rb"asm(?:__)?\b(?<![a-zA-Z0-9]asm)")
_HOST_ONLY_SYMBOL = re.compile(r"__cxa_|__throw_|__gxx_|^_ZT|^_Z[nd][wal]")


def create_pch_spec(baseline: Baseline, unit: TranslationUnit) -> PchSpec:
    @cache
    def is_file_allowed(path: str) -> bool:
        # A PCH drops a `device_global` from the integration header, and does not store the errors
        # that a function's body raises once a kernel calls it.
        tokens = unit.tokens_by_path[path]
        is_intel_header = baseline.is_toolchain_file(path) or _ONEMKL_DIRECTORY in path
        if not is_intel_header and _FUNCTION_BODY.search(tokens):
            return False
        return not baseline.find_new_marker(path, tokens)

    def is_allowed(segment: Segment) -> bool:
        return is_file_allowed(segment.path)

    macros = [_MACRO.format(name) for name in _BUILTINS]
    # A device pass emits all code at its end, so unlike the host's, its output does not depend on
    # when the templates that the toolchain's headers use are instantiated.
    options = [*macros, "-fpch-instantiate-templates"]
    return PchSpec(is_allowed, _format_lines(_DECLARATION), _format_lines(_UNDEFINE), options)


def format_completion(unit: TranslationUnit, prefix: Prefix) -> bytes:
    """Return the code that has to follow the PCH of `prefix`.

    Code generation notices the `sycl::aspect` enum only when it is parsed, so that is repeated.
    """
    tokens = b"".join(segment.tokens for segment in unit.segments[: prefix.end])
    enums = b"".join(_ASPECT_ENUM.findall(tokens)[:1])
    return b"#pragma clang system_header\n%bnamespace __pruner {\n%b\n}\n" % (
        _format_lines(_DEFINITION),
        enums,
    )


def has_inline_assembly(unit: TranslationUnit, baseline: Baseline) -> bool:
    """Bitcode records the source offset of an `asm` statement, and a PCH changes the offsets."""
    return any(
        _INLINE_ASSEMBLY.search(tokens) and not baseline.is_toolchain_file(path)
        for path, tokens in unit.tokens_by_path.items()
    )


def has_host_only_reference(code: bytes, unit: TranslationUnit) -> bool:
    """Return True if the bitcode `code` uses a symbol that stock would have reported an error for.

    That happens if a kernel calls a precompiled function which throws or calls into a library.
    """
    module = bitcode.BitcodeModule(Region(code))
    symbols = [symbol for symbol in module.symbols if not symbol.is_defined]
    if any(_HOST_ONLY_SYMBOL.search(symbol.name) for symbol in symbols):
        return True
    functions = [symbol.name for symbol in symbols if symbol.kind == "function"]
    unknown = [name for name in functions if not name.startswith("llvm.") and "__" not in name]
    if not unknown:
        return False
    names = device_code.find_device_function_names(unit.tokens_by_path.values())
    return not all(names.intersection(device_code.split_symbol_name(name)) for name in unknown)


def _format_lines(template: str) -> bytes:
    return "".join([_IGNORE_WARNINGS, *map(template.format, _BUILTINS), _RESTORE_WARNINGS]).encode()
