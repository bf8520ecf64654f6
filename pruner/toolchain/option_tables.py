"""The options of each SYCL device tool that access no file outside the cache key.

Names are listed without leading dashes. The tables are sets and not regular expressions, because
every link loads them and compiling the expressions would take several milliseconds. The options of
lld are in `linker_allowlist`.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from pruner.toolchain import tools


class OptionTable(NamedTuple):
    flags: str = ""
    """Options that are one argument, with or without `=value`. `name*` is a family of code
    generation options: each name with that prefix and none of `_FILE_ACCESS_TERMS`."""
    text_prefixes: tuple[str, ...] = ()
    """Prefixes of options that continue with arbitrary text, such as a macro definition."""
    values: str = ""
    """Options with a value that the tool does not open. In this and the following fields, the
    value is the next argument or follows `=`."""
    graph_files: str = ""
    """Options whose value must be an input or output of the job."""
    input_files: str = ""
    """Options whose value is a file that the tool only reads, and that names no other file."""
    nested: Mapping[str, str] = {}
    """Options whose value is a list of options, each with the name of the table for that list."""


_FILE_ACCESS_TERMS = (
    *("cache", "coverage", "dir", "dot-", "dump", "embed", "file", "import", "include", "index"),
    *("list", "load", "log", "map", "module", "output", "override", "path", "plugin", "profil"),
    *("record", "remark", "replay", "report", "save", "stack-usage", "stats", "summary", "trace"),
    *("thinlto", "view", "cdb", "codegen-data", "reproducer", "split-dwarf", "use-ld", "xray"),
)
# Terms that contain one of `_FILE_ACCESS_TERMS` but are unrelated to files.
_HARMLESS_TERMS = ("offload", "register-file", "direct-", "load-cache-default", "cache-default")

_LLVM_OPTIONS = """
    O0 O1 O2 O3 Os Oz amdgpu-* nvptx-* x86-* inline-* inlinehint-* unroll-* pragma-unroll-*
    vectorize-* slp-* loop-* licm-* sroa-* enable-* disable-* force-vector-* intel-* loopopt
    vector-library alt-math-library fp-contract paropt* vpo-* sycl-* opaque-pointers pass-remarks
    pass-remarks-missed pass-remarks-analysis enable-load-pre amdgpu-enable-lower-module-lds
    amdgpu-load-store-vectorizer amdgpu-scalarize-global-loads function-sections data-sections
    debugger-tune emulated-tls stack-size-section generate-arange-section split-machine-functions
    no-integrated-as float-abi denormal-fp-math* strict-dwarf dwarf-version
"""
_BUILD_OPTIONS = """
    cl-* ze-* vc-* g gline-tables-only w Werror O0 O1 O2 O3 doubleGRF no-optimize
    library-compilation disable-finalizer-msg ftarget-* fno-* ffp-* fpreserve-vec3-type
    create-library enable-link-options auto-prefetch-level
"""
_NESTED_BUILD_OPTIONS = {"igc_opts": "IGC", "Xfinalizer": "vISA"}

TABLES = {
    tools.LLVM_LINK: OptionTable("only-needed suppress-warnings internalize", graph_files="o"),
    "llvm-nm": OptionTable("portability extern-only no-sort quiet"),
    tools.SYCL_POST_LINK: OptionTable(
        f"""{_LLVM_OPTIONS} split split-esimd lower-esimd* symbols properties spec-const emit-*
        emit-imported-symbols device-globals device-lib-dir allow-device-image-dependencies
        support-dynamic-linking generate-device-image-default-spec-consts ompoffload-*
        force-disable-esimd-opt f""",
        graph_files="o",
    ),
    tools.SPIRV_TO_IR_WRAPPER: OptionTable(
        "skip-unknown-input", graph_files="o", nested={"llvm-spirv-opts": "llvm-spirv"}
    ),
    "llvm-spirv": OptionTable(
        f"{_LLVM_OPTIONS} spirv-* r preserve-ocl-kernel-arg-type-metadata-through-string",
        values="spec-const",
        graph_files="o",
    ),
    tools.OFFLOAD_WRAPPER: OptionTable(
        "compile-opts link-opts batch offload-compress* emit-reg-funcs desc-name",
        values="host target kind format",
        graph_files="o",
    ),
    tools.OFFLOAD_BUNDLER: OptionTable(
        "type targets bundle-align compress compression-level", graph_files="input output"
    ),
    "llc": OptionTable(f"{_LLVM_OPTIONS} filetype relocation-model code-model", graph_files="o"),
    "clang": OptionTable(
        """cc1 c S w v O* g* f* m* no-* emit-obj emit-llvm* disable-* discard-value-names intel-*
        clear-ast-before-backend complex-range debug-info-* debugger-tuning dwarf-* dependent-lib
        loopopt pedantic* pic-is-pie pthread std sycl-* target-sdk-version vectorize-* nogpulib
        cl-* ax mGLOB_* static-define stack-* split-stack unroll* vec-* qopt-* paropt* nvptx-*
        offload-* compress-debug-sections cuda-path Qunused-arguments Qn Qy Rpass Rpass-missed
        Rpass-analysis fsycl-int-header fsycl-int-footer fsycl-use-main-file-name
        fdebug-compilation-dir fcoverage-compilation-dir fdebug-prefix-map fmacro-prefix-map
        ffile-prefix-map fcoverage-prefix-map fno-dwarf-directory-asm ffile-reproducible
        fno-implicit-modules emit-llvm-uselists fsplit-dwarf-inlining
        fdiagnostics-absolute-paths fdebug-info-for-profiling relaxed-aliasing
        ftemplate-backtrace-limit fconstexpr-backtrace-limit fmacro-backtrace-limit""",
        text_prefixes=("D", "U", "W"),
        values="""D U I x triple aux-triple target target-cpu target-feature target-abi tune-cpu
        aux-target-cpu aux-target-feature main-file-name full-main-file-name mrelocation-model
        pic-level mthread-model mfloat-abi mfpmath ferror-limit ftemplate-depth stack-protector
        stack-protector-buffer-size function-alignment dwarf-debug-flags record-command-line
        dumpdir resource-dir isysroot isystem internal-isystem internal-externc-isystem
        fsycl-default-sub-group-size""",
        graph_files="o",
        input_files="""mlink-builtin-bitcode mlink-bitcode-file fsanitize-ignorelist
        fsanitize-system-ignorelist""",
        nested={"mllvm": "LLVM", "Xcuda-ptxas": "ptxas", "Xlinker": tools.LLD},
    ),
    "ptxas": OptionTable(
        """m64 O0 O1 O2 O3 O4 c compile-only g device-debug lineinfo generate-line-info v verbose w
        disable-warnings Werror warning-as-error warn-* suppress-* dont-merge-basicblocks
        no-bb-merge return-at-end ret-end sp-bounds-check preserve-relocs ewp
        disable-optimizer-const*
        extensible-whole-program optimize-float-atomics opt-fp-atomics override-directive-values""",
        values="""gpu-name arch O opt-level m machine maxrregcount fmad maxntid minnctapersm dlcm
        def-load-cache dscm def-store-cache flcm force-load-cache fscm force-store-cache pic
        position-independent-code allow-expensive-optimizations register-usage-level regUsageLevel
        device-function-maxrregcount func-maxrregcount split-compile Ofast-compile Ofc e entry""",
        graph_files="o output-file",
    ),
    "fatbinary": OptionTable(
        "32 64 cuda g link compress compress-all compress-mode", graph_files="create image image3"
    ),
    tools.OPENCL_AOT: OptionTable(
        "verbose",
        values="device march cmd",
        graph_files="o",
        nested={"bo": "OpenCL"},
    ),
    tools.OCLOC: OptionTable(
        f"""{_BUILD_OPTIONS} output_no_suffix spirv_input llvm_input exclude_ir q qq v 32 64
        force_stos_opt""",
        values="ids device revision_id format stateful_address_mode heapless_mode config",
        graph_files="file output",
        input_files="spec_const",
        nested={
            **dict.fromkeys(("options", "internal_options", "device_options"), "OpenCL"),
            **_NESTED_BUILD_OPTIONS,
        },
    ),
    "LLVM": OptionTable(_LLVM_OPTIONS),
    "OpenCL": OptionTable(_BUILD_OPTIONS, ("D",), values="D", nested=_NESTED_BUILD_OPTIONS),
    "IGC": OptionTable(
        """Enable* Disable* Force* Allow* VectorAlias* TotalGRFNum* PartitionUnit
        FunctionControl FunctionCloningThreshold UnitSizeThreshold ControlUnitSize
        ControlKernelTotalSize KernelTotalSizeThreshold allowDecompose2DBlockFuncs Remat*
        VISAPreSchedRPThreshold SetLoopUnrollThreshold SubroutineThreshold OCLInlineThreshold""",
        nested={"VISAOptions": "vISA", "ExtraOCLOptions": "OpenCL"},
    ),
    "vISA": OptionTable(
        """perfmodel printregusage enableBCR nolocalra noLocalSplit noschedule nopresched
        noStitchExternFunc DPASTokenReduction SWSBDepReduction enableHalfLSC autoGRFSelection""",
        values="TotalGRFNum abiver",
    ),
}


def is_allowed_flag(name: str, table: OptionTable) -> bool:
    """Return True if the option `name` matches the `flags` or `text_prefixes` of `table`."""
    if name in parse_names(table.flags) or name.startswith(table.text_prefixes):
        return True
    lowercase_name = name.lower()
    for term in _HARMLESS_TERMS:
        lowercase_name = lowercase_name.replace(term, "")
    return name.startswith(_parse_families(table.flags)) and not any(
        term in lowercase_name for term in _FILE_ACCESS_TERMS
    )


@cache
def parse_names(names: str) -> frozenset[str]:
    """Return the set of options in a field of an OptionTable."""
    return frozenset(names.split())


@cache
def _parse_families(names: str) -> tuple[str, ...]:
    return tuple(name[:-1] for name in names.split() if name.endswith("*"))
