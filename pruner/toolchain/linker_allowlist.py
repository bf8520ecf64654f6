"""The options of lld and `clang-nvlink-wrapper` with which a device link may be cached.

A cached link runs on renamed copies of its inputs, and lld runs without `-L`. So an option is
listed only if it opens no file outside the key, writes no file, and matches no input's name.
The tables follow `--help` of LLVM 21. Names are listed without leading dashes.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pruner.errors import UncacheableError
from pruner.toolchain import linker_arguments, option_tables, tools

ArgumentKind = Literal[
    "input",
    "output",
    "library",
    "search directory",
    "data file",  # A file that names no other file.
    "version script",  # A data file that the linker also searches for in the `-L` directories.
    "linker script",  # Searched for likewise. The caller must check its content.
    "verbatim",  # An option whose text is all that the key needs.
]

_NUMBER = r"0x[\da-fA-F]+|\d+"
_ANY_TEXT = r".+"

# LLVM has thousands of options. In addition to those in `option_tables`, these families of pass
# and code generator options are allowed with a Boolean or numeric value.
_LLVM_FAMILIES = """
    aa adce addr aggressive align amdgcn amdgpu amdhsa assume attributor avail-extern basic-aa
    branch capture cgp combiner consthoist constraint dfa disable dse early-ifcvt earlycse enable
    epilogue expand extra-vectorizer fast-isel force funcspec global-isel greedy gvn hoist hot-cold
    ifcvt import indvars inline inlinecold inlinedefault inlinehint instcombine interleave irce jump
    licm load loop lsr machine matrix max memcmp memdep memssa mergefunc min misched nvptx nvvm
    openmp partial-unrolling phi-node pipeliner pragma-unroll prefer regalloc runtime
    scalar-evolution scalarize scev sched simple-loop simplifycfg sink slp small-loop spec-exec
    speculate sroa store structurizecfg switch tail two-entry unroll unswitch vector-combine
    vectorize vectorizer
"""
# These options are allowed with no value or with a keyword.
_LLVM_KEYWORD_OPTIONS = """
    addrsig bonus-inst-threshold data-sections disable-sched-critical-path dwarf-version
    emit-call-site-info emulated-tls enable-vplan-native-path fast-isel function-sections
    generate-arange-section global-isel join-liveintervals split-machine-functions
    stack-size-section strict-dwarf trap-unreachable unique-section-names verify-machineinstrs
    amdgpu-atomic-optimizer-strategy amdgpu-lower-module-lds-strategy denormal-fp-math-f32
    attributor-enable code-model debugger-tune force-attribute force-remove-attribute
    force-tail-folding-style frame-pointer lsr-preferred-addressing-mode mattr misched
    misched-postra-direction misched-prera-direction pre-RA-sched prefer-predicate-over-epilogue
    regalloc replexitval scalable-vectorization sgpr-regalloc split-spill-mode vgpr-regalloc
    wwm-regalloc
"""
# Within a family, these parts of a name mark an option that takes a path or writes a file.
_LLVM_FILE_ACCESS = (
    r"dump|dot|view|graph|summar|replay|file|path|dir\b|channel|\blog\b|report|stats|print-module"
)

_COMMON_FLAGS = """
    whole-archive no-whole-archive as-needed no-as-needed gc-sections no-gc-sections no-undefined
    start-group end-group Bstatic Bdynamic v lto-debug-pass-manager
"""
_COMMON_VALUES = {
    "u": _ANY_TEXT,
    "undefined": _ANY_TEXT,
    "plugin": _ANY_TEXT,  # Both linkers ignore it.
    "plugin-opt": r"O[\dsz]|mcpu=[\w:+-]+|mattr=[\w,+-]+|thinlto|(jobs|lto-partitions)=\w+"
    r"|disable-verify|debug-pass-manager|new-pass-manager|(fintel-|fiopenmp)[\w-]*(=[\w,+-]+)?",
    "mllvm": "",  # `_is_safe_llvm_option` checks this value, and any other of `-plugin-opt`.
    "lto-newpm-passes": r"(default|lto|thinlto)<O[0-3sz]>",
}
_COMMON_FILES: dict[str, ArgumentKind] = {
    "o": "output",
    "l": "library",
    "library": "library",
    "L": "search directory",
    "library-path": "search directory",
}
_LLD_FLAGS = """
    shared Bshareable static s S x X E q t w ( ) start-lib end-lib push-state pop-state strip-all
    strip-debug discard-all discard-locals discard-none emit-relocs noinhibit-exec nostdlib
    Bsymbolic Bno-symbolic Bsymbolic-functions Bsymbolic-non-weak Bsymbolic-non-weak-functions
    enable-new-dtags disable-new-dtags warn-unresolved-symbols error-unresolved-symbols build-id
    verbose trace no-warnings no-dynamic-linker disable-verify ignore-data-address-equality
    ignore-function-address-equality
"""
# Each of these flags is also allowed with the prefix `no-`.
_LLD_NEGATABLE_FLAGS = """
    allow-multiple-definition allow-shlib-undefined apply-dynamic-relocs check-sections demangle
    dependent-libraries export-dynamic fat-lto-objects fatal-warnings gdb-index debug-names
    gnu-unique relax rosegment undefined-version mmap-output-file eh-frame-hdr print-gc-sections
    print-icf-sections warn-backrefs warn-common warn-symbol-ordering color-diagnostics
    lto-whole-program-visibility lto-pgo-warn-mismatch
"""
_LLD_TEXT_VALUES = """
    e entry defsym wrap undefined-glob export-dynamic-symbol keep-unique init fini h soname rpath
    y trace-symbol
"""
_LLD_KEYWORD_VALUES = """
    m icf lto hash-style unresolved-symbols compress-debug-sections orphan-handling sort-section
    pack-dyn-relocs call-graph-profile-sort thinlto-jobs
"""
_LLD_NUMBER_VALUES = "O threads lto-partitions error-limit image-base Ttext Tdata Tbss"
_LLD_DATA_FILES = """
    dynamic-list export-dynamic-symbol-list retain-symbols-file symbol-ordering-file
    call-graph-ordering-file lto-sample-profile
"""
_SAMPLE_PROFILE_PREFIX = "sample-profile="
# The wrapper forwards to nvlink the options that it does not know.
_NVLINK_FLAGS = """
    g debug r relocatable verbose w disable-warnings disable-infos Werror warning-as-error m64
    suppress-stack-size-warning suppress-arch-warning suppress-debug-info preserve-relocs
"""


class _LinkerOptions(NamedTuple):
    flags: frozenset[str]
    """The options without a value. A set, because a pattern is slow to compile."""
    joined_pattern: str
    """The options whose value must be in the same argument."""
    values: dict[str, str]
    """The pattern for each option's value, which follows `=` or is the next argument."""
    files: dict[str, ArgumentKind]
    """The kind of each option whose value is a path."""


_LLD = _LinkerOptions(
    frozenset((_COMMON_FLAGS + _LLD_FLAGS + _LLD_NEGATABLE_FLAGS).split())
    | {f"no-{name}" for name in _LLD_NEGATABLE_FLAGS.split()},
    r"(lto-(CG)?)?O\d|build-id=(fast|md5|sha1|tree|none|0x[\da-fA-F]+)|color-diagnostics=\w+",
    _COMMON_VALUES
    | dict.fromkeys(_LLD_TEXT_VALUES.split(), _ANY_TEXT)
    | dict.fromkeys(_LLD_KEYWORD_VALUES.split(), r"[\w+]+(-\w+)*")
    | dict.fromkeys(_LLD_NUMBER_VALUES.split(), _NUMBER)
    | {"flavor": "gnu", "exclude-libs": "ALL", "z": r"[\w-]+(=\w+)?"},
    {
        **_COMMON_FILES,
        **dict.fromkeys(_LLD_DATA_FILES.split(), "data file"),
        "output": "output",
        "version-script": "version script",
        "T": "linker script",
        "script": "linker script",
    },
)
_NVLINK = _LinkerOptions(
    frozenset((_COMMON_FLAGS + _NVLINK_FLAGS).split()),
    r"(cuda|ptxas)-path=.+",
    _COMMON_VALUES | {"arch": r"\w+", "maxrregcount": _NUMBER},
    {**_COMMON_FILES, "output-file": "output"},
)


class Argument(NamedTuple):
    kind: ArgumentKind
    spelling: tuple[str, ...]
    """The arguments as written. For an option that names a file, the prefix of the path."""
    value: str = ""


def classify_arguments(linker: str, args: Sequence[str]) -> Iterator[Argument]:
    """Classify the `args` of `linker`. Raise UncacheableError at the first unlisted option."""
    allowed = _NVLINK if os.path.basename(linker) == tools.NVLINK_WRAPPER else _LLD
    for name, value, spelling in linker_arguments.tokenize_arguments(
        args, {*allowed.values, *allowed.files}
    ):
        arg = spelling[0]
        # The tokenizer knows joined values only for `-l`, `-L` and `-T`.
        if re.fullmatch(r"-(u_|z)[\w=-]+", arg):
            name, value = arg[1], arg[2:]
        elif re.match(r"-T(text|data|bss|rodata|ldata).", arg):
            name, _, value = arg[1:].partition("=")
        # An option has at most two dashes. A one-letter option has one, and no `=`.
        is_well_formed = not re.match(r"---|--.(=|$)|-.=", arg)
        if not arg.startswith("-"):
            yield Argument("input", spelling, value)
        elif name in allowed.files and value and is_well_formed:
            prefix = f"-{name}" if len(name) == 1 else f"{arg.partition('=')[0]}="
            yield Argument(allowed.files[name], (prefix,), value)
        elif allowed is _LLD and name == "plugin-opt" and value.startswith(_SAMPLE_PROFILE_PREFIX):
            prefix = f"--plugin-opt={_SAMPLE_PROFILE_PREFIX}"
            yield Argument("data file", (prefix,), value.removeprefix(_SAMPLE_PROFILE_PREFIX))
        elif _is_flag(arg, allowed) or (is_well_formed and _is_safe_value(name, value, allowed)):
            yield Argument("verbatim", spelling)
        else:
            raise UncacheableError(f"option '{' '.join(spelling)}' is not on the allowlist")


def _is_flag(arg: str, allowed: _LinkerOptions) -> bool:
    """Return True if `arg` is a complete option that `allowed` lists."""
    option = arg.removeprefix("-").removeprefix("-")
    return option in allowed.flags or bool(re.fullmatch(allowed.joined_pattern, option))


def _is_safe_value(name: str, value: str, allowed: _LinkerOptions) -> bool:
    """Return True if `allowed` lists the option `name` with `value`."""
    if value and name in allowed.values and re.fullmatch(allowed.values[name], value):
        return True
    return name in ("mllvm", "plugin-opt") and _is_safe_llvm_option(value)


def _is_safe_llvm_option(option: str) -> bool:
    """Return True if the LLVM `option`, such as `-inline-threshold=5`, accesses no file."""
    name, _, value = option.lstrip("-").partition("=")
    if not option.startswith("-") or not re.fullmatch(r"[\w-]+", name):
        return False
    if name in ("pass-remarks", "pass-remarks-missed", "pass-remarks-analysis"):
        return True
    is_scalar = bool(re.fullmatch(r"(?i:true|false)|-?[\d.]*", value))
    is_keyword = bool(re.fullmatch(r"[\w.,:+-]*", value))
    if name in _LLVM_KEYWORD_OPTIONS.split():
        return is_keyword
    if re.search(_LLVM_FILE_ACCESS, name):
        return False
    if is_scalar and name.startswith(tuple(f"{family}-" for family in _LLVM_FAMILIES.split())):
        return True
    return is_keyword and option_tables.is_allowed_flag(name, option_tables.TABLES["LLVM"])
