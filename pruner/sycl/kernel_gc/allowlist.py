"""The linker options and linker scripts under which `--gc-sections` proves code unreachable."""

import os
import re
from collections.abc import Iterator, Sequence

from pruner.sycl.kernel_gc.errors import LivenessUnknownError
from pruner.toolchain import linker_arguments

# Each option is listed without dashes, and also stands for its `no-` form.
_FORWARDED_OPTIONS = """
    l L library library-path sysroot nostdlib start-group end-group ( ) start-lib end-lib
    push-state pop-state static Bstatic dn non_shared Bdynamic dy call_shared as-needed
    whole-archive add-needed copy-dt-needed-entries
    m shared Bshareable pie pic-executable dynamic-linker e entry h soname rpath rpath-link
    enable-new-dtags disable-new-dtags hash-style eh-frame-hdr relax rosegment sort-common
    E export-dynamic export-dynamic-symbol export-dynamic-symbol-list dynamic-list exclude-libs
    version-script undefined-version default-symver gc-keep-exported
    Bsymbolic Bsymbolic-functions Bsymbolic-non-weak-functions Bno-symbolic
    u undefined require-defined unresolved-symbols allow-shlib-undefined allow-multiple-definition
    plugin plugin-opt mllvm lto-O0 lto-O1 lto-O2 lto-O3 lto-partitions thinlto-jobs fat-lto-objects
    threads thread-count keep-memory reduce-memory-overheads hash-size max-cache-size
"""
# Diagnostics, stripping and size optimizations. None of them affects symbol resolution.
_OMITTED_OPTIONS = """
    M v V verbose stats cref t trace y trace-symbol why-live w warnings fatal-warnings error-limit
    color-diagnostics demangle s S x X strip-all strip-debug discard-all discard-locals discard-none
    retain-symbols-file q emit-relocs O O0 O1 O2 O3 gc-sections icf pack-dyn-relocs build-id
    gdb-index debug-names compress-debug-sections package-metadata save-temps thinlto-cache-policy
"""
_OMITTED_PREFIXES = ("print-", "warn-", "opt-remarks-")
_OMITTED_PLUGIN_OPTIONS = ("save-temps", "obj-path", "dwo_dir", "cache-", "stats-", "opt-remarks")
# Each keyword of `-z` also stands for its `no` form.
_Z_KEYWORDS = """
    now lazy relro execstack text separate-code combreloc pack-relative-relocs start-stop-gc defs
    undefs muldefs delete dlopen copyreloc origin global ibt shstk cet-report max-page-size
    common-page-size stack-size keep-text-section-prefix x86-64-v2 x86-64-v3 x86-64-v4
"""
_COMMENT = rb"(?s)/\*.*?\*/"
_INPUT_COMMANDS = (
    rb"([\s;]|(INPUT|GROUP|SEARCH_DIR|OUTPUT_FORMAT|OUTPUT_ARCH)\s*\(([^()]|\([^()]*\))*+\))*+"
)


def select_linker_args(args: Sequence[str]) -> Iterator[str]:
    """Yield those of the host link's `args` that the GC link needs, unchanged and in order.

    Raise LivenessUnknownError for an option that is not on the allowlist.
    """
    forwarded_names, omitted_names = set(_FORWARDED_OPTIONS.split()), set(_OMITTED_OPTIONS.split())
    for token in linker_arguments.tokenize_arguments(linker_arguments.remove_output_options(args)):
        name = token.name.removeprefix("no-")
        if name in omitted_names or name.startswith(_OMITTED_PREFIXES):
            continue
        if name == "plugin-opt" and token.value.lstrip("-").startswith(_OMITTED_PLUGIN_OPTIONS):
            continue
        if name in ("T", "script"):
            raise LivenessUnknownError(f"the linker script {token.value} may place sections")
        if name and name not in forwarded_names and not _is_allowed_value(name, token.value):
            option = " ".join(token.args)
            raise LivenessUnknownError(f"the linker option '{option}' is not on the allowlist")
        yield from token.args


def _is_allowed_value(name: str, value: str) -> bool:
    """Return True if the option `name` is one that is allowed for some values, such as `value`."""
    if name.startswith("z"):
        keywords = _Z_KEYWORDS.split()
        keyword = (name[1:] or value).partition("=")[0]
        return keyword in keywords or keyword.removeprefix("no") in keywords
    if name == "wrap":
        # The GC link lacks the offload wrapper, and so its call to `__wrap___sycl_register_lib`.
        return not value.startswith("__sycl_")
    if name == "defsym":
        # Address arithmetic could lead into another section.
        return bool(re.fullmatch(r"[\w.$]+=[\w.$]+", value))
    return name == "R" and os.path.isdir(value)


def validate_linker_script(path: str, text: bytes) -> None:
    """Raise LivenessUnknownError unless the script `text` only lists inputs, as `libc.so` does."""
    if not re.fullmatch(_INPUT_COMMANDS, re.sub(_COMMENT, b" ", text)):
        raise LivenessUnknownError(f"the linker script {path} may place sections")
