"""Describes what each device tool reads and writes. The actions of other tools are not cached.

In a ToolSpec, the `*_pattern` fields are regular expressions.
"""

import os
from typing import NamedTuple

LLVM_LINK = "llvm-link"
SYCL_POST_LINK = "sycl-post-link"
SPIRV_TO_IR_WRAPPER = "spirv-to-ir-wrapper"
OFFLOAD_WRAPPER = "clang-offload-wrapper"
OFFLOAD_BUNDLER = "clang-offload-bundler"
LINKER_WRAPPER = "clang-linker-wrapper"
OFFLOAD_DEPS = "clang-offload-deps"
OPENCL_AOT = "opencl-aot"
OCLOC = "ocloc"
LD_LLD = "ld.lld"
LLD = "lld"
NVLINK_WRAPPER = "clang-nvlink-wrapper"
HOST_KIND = "-kind=host"
"""The offload wrapper's option that marks the next file as an input of the host link."""

COMMON_VARIABLES = r"LLVM_(?!DIR|ROOT|HOME|PATH|SYMBOLIZER).*|LD_PRELOAD|LD_AUDIT|SOURCE_DATE_EPOCH"
_LLVM_SIGNATURE = b"LLVM ERROR"
_NVIDIA_SIGNATURE = b"NVIDIA Corporation"


class ToolSpec(NamedTuple):
    signature: bytes | None
    """Bytes that the tool or one of its libraries must contain, such as an error message. They
    distinguish the real tool from a script or a program of the same name that calls it."""
    environment_pattern: str = ""
    """The environment variables that the tool reads, in addition to COMMON_VARIABLES."""
    dlopen_libraries: tuple[str, ...] = ()
    """The file names of the libraries that the tool loads at run time."""
    core_library_pattern: str = ""
    """The library that implements the tool. If it is not found, no key can cover the tool."""
    companion_pattern: str = ""
    """The files that the tool reads from its own directory or from that of a library."""
    sibling_programs: tuple[str, ...] = ()
    """The programs that the tool starts from its own directory."""
    searched_programs: tuple[tuple[str, tuple[tuple[str, str], ...]], ...] = ()
    """The programs that the tool starts from PATH, each with the paths that it tries first.
    `("ptxas", (("--cuda-path", "bin/ptxas"),))` tries `bin/ptxas` under the option's value."""
    config_files: tuple[str, ...] = ()
    """The files from which the tool reads options, if they exist."""
    data_files: tuple[str, ...] = ()
    """The other files that the tool reads, if they exist."""
    directory_options: tuple[tuple[str, str], ...] = ()
    """The options that name a directory, each with a glob for the files that are read there."""
    text_option_pattern: str = ""
    """The options whose value the tool treats as text, even if it looks like a path."""
    unused_path_pattern: str = ""
    """The options with a path that the tool never opens when its input is bitcode."""
    read_all_variables_switch: str = ""
    """A variable that, if set, makes the tool read every variable as a setting."""
    target_cpu_option: str = ""
    """The option without which the tool compiles for the host's CPU."""
    seconds_per_mib: float = 0
    """A code generator's estimated run time per MiB of input, until the build log has one."""


_PTXAS_VARIABLES = r"PTXAS_.*|.*KNOBS.*"
_PRINTED_REMARKS = r"--?plugin-opt=-pass-remarks(-missed|-analysis)?=.*"
_LLD_SPEC = ToolSpec(
    _LLVM_SIGNATURE,
    r"LLD_.*",
    text_option_pattern=_PRINTED_REMARKS,
    unused_path_pattern="-plugin",
    seconds_per_mib=10,
)

TOOLS = {
    LLVM_LINK: ToolSpec(_LLVM_SIGNATURE),
    SYCL_POST_LINK: ToolSpec(
        _LLVM_SIGNATURE, directory_options=(("--device-lib-dir=", "libsycl-*.bc"),)
    ),
    SPIRV_TO_IR_WRAPPER: ToolSpec(_LLVM_SIGNATURE, sibling_programs=("llvm-spirv",)),
    OFFLOAD_WRAPPER: ToolSpec(_LLVM_SIGNATURE, text_option_pattern=r"-(compile|link)-opts=.*"),
    OFFLOAD_BUNDLER: ToolSpec(
        _LLVM_SIGNATURE, environment_pattern=r"OFFLOAD_BUNDLER_.*|COMPRESSED_BUNDLE_.*"
    ),
    "llvm-nm": ToolSpec(_LLVM_SIGNATURE),
    "llc": ToolSpec(_LLVM_SIGNATURE),
    "llvm-spirv": ToolSpec(_LLVM_SIGNATURE),
    "clang": ToolSpec(
        _LLVM_SIGNATURE,
        environment_pattern=r"CCC_.*|CLANG_NO_DEFAULT_CONFIG|COMPILER_PATH|AS_SECURE_LOG_FILE",
        companion_pattern=r".*\.cfg",
        data_files=(
            "/etc/os-release",
            "/etc/lsb-release",
            "/etc/debian_version",
            "/etc/redhat-release",
        ),
        directory_options=(
            ("--cuda-path=", "include/cuda.h"),
            ("--cuda-path=", "nvvm/libdevice/*"),
        ),
        text_option_pattern=r"-D.*|-f\w+-prefix-map=.*",
        unused_path_pattern=r"-(resource-dir|dumpdir|isysroot|I|(internal-(externc-)?)?isystem)"
        r"|-f(debug|coverage)-compilation-dir=.*",
        seconds_per_mib=5,
    ),
    LLD: _LLD_SPEC,
    LD_LLD: _LLD_SPEC,
    NVLINK_WRAPPER: ToolSpec(
        _LLVM_SIGNATURE,
        _PTXAS_VARIABLES,
        searched_programs=(
            ("ptxas", (("--cuda-path", "bin/ptxas"), ("--ptxas-path", "ptxas"))),
            ("nvlink", (("--cuda-path", "bin/nvlink"),)),
        ),
        text_option_pattern=f"-L.*|{_PRINTED_REMARKS}",
        unused_path_pattern="-plugin|--(cuda|ptxas)-path=.*",
        seconds_per_mib=10,
    ),
    "ptxas": ToolSpec(_NVIDIA_SIGNATURE, _PTXAS_VARIABLES, seconds_per_mib=2),
    "nvlink": ToolSpec(_NVIDIA_SIGNATURE),
    "fatbinary": ToolSpec(_NVIDIA_SIGNATURE),
    OPENCL_AOT: ToolSpec(
        b"clCreateProgramWithIL",
        environment_pattern=r"CL_.*|OCLBACKEND_.*|OPENCL_(PROGRAM|LAYERS).*|VOLCANO_.*|DISABLE_INFER_AS",
        dlopen_libraries=("libiomp5.so",),
        core_library_pattern=r"libintelocl\.so",
        companion_pattern=r"lib(common_clang|tbb.*)\.so.*|cl\.cfg|clbltfn.*|cllibrary.*|.*ocl_svml.*",
        config_files=("cl.cfg",),
        target_cpu_option="-march=",
        seconds_per_mib=10,
    ),
    OCLOC: ToolSpec(
        b"oclocInvoke",
        # NEO_CACHE_* matter only with `-allow_caching`, which makes an action uncacheable anyway.
        environment_pattern=r"IGC_.*|NEO(?!_CACHE_).*|OCLOC_.*|Override.*|ONEAPI_PVC_SEND_WAR_WA",
        dlopen_libraries=(
            *(f"lib{name}.so.{major}" for name in ("igc", "igdfcl", "iga64") for major in (1, 2)),
            "libocloc_legacy1.so",
        ),
        core_library_pattern=r"libigc\.so",
        companion_pattern=r"lib(ocloc.*|igc|igdfcl|iga64|opencl-clang\d*)\.so.*",
        config_files=("/tmp/IntelIGC/debugFlags/Options.txt", "igdrcl.config", "neo.config"),
        read_all_variables_switch="NEOReadDebugKeys",
        seconds_per_mib=10,
    ),
}
_UNKNOWN_TOOL = ToolSpec(None)


def get_canonical_name(path: str) -> str:
    """Return the tool's name without a version suffix: `clang` for `/usr/bin/clang-21`."""
    return os.path.basename(path).rstrip("0123456789").rstrip("-+")


def get_tool_spec(path: str) -> ToolSpec:
    return TOOLS.get(get_canonical_name(path), _UNKNOWN_TOOL)
