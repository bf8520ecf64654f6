"""Parses a compiler command once, and classifies it as a device link or a pass-through.

Every compile of a build may pass through here, so this module imports almost nothing.
"""

import os
import sys

from pruner.invocation import options, response_files
from pruner.invocation.options import Option

LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")
DRIVERS = ("icpx", "icx", "dpcpp", "clang++", "clang", "icx-cc", "flang", "flang-new")
COMPILER_SHIMS = (
    *("icpx", "icx", "dpcpp", "clang++", "clang", "dpclang++", "dpclang", "hipcc"),
    *("flang", "flang-new"),
)
"""The names under which a symlink to pruner acts as that compiler."""
LINKER_SHIMS = ("clang-linker-wrapper", "clang-nvlink-wrapper", "ld.lld", "lld")
"""The names under which the driver of a CLANG_OFFLOAD_LINK starts pruner."""

PASS_THROUGH = "pass-through"
SYCL_LINK = "SYCL link"
SYCL_COMPILE = "SYCL compile"
"""A compile without a device link. An AOT compile has one, and is a SYCL_LINK."""
CACHED_COMPILE = "cached compile"
"""A SYCL compile behind a launcher such as ccache, which may not run it at all."""
CLANG_OFFLOAD_LINK = "clang offload link"
"""A link of OpenMP, CUDA or HIP device code."""
COMPILER_WRAPPER = "compiler wrapper"
"""A command that can be classified only from the arguments that the wrapper gives the driver."""

WRAPPER_CALLBACK_VARIABLE = "PRUNER_RELAY"
"""The environment variable that is set while `compiler_wrapper.run_wrapper` runs a wrapper."""

_MAX_SYMLINK_DEPTH = 40
_INTEL_AOT_TARGETS = ("spir64_x86_64", "spir64_gen", "intel_gpu_")
_OFFLOAD_OPTIONS = ("-fopenmp-targets", "-fgpu-rdc", "--offload-link", "--offload-new-driver")
_GNU_DRIVERS = ("gcc", "g++", "c++", "gfortran")
# With one of these options, an MPI wrapper prints its command and runs no driver.
_MPI_QUERY_OPTIONS = ("-show", "-showme", "--showme", "-compile-info", "-link-info")


class Invocation:
    """A compiler command. Its options are parsed, and its driver resolved, on first use."""

    def __init__(self, argv: list[str]) -> None:
        self.argv = argv
        self.driver_index = 0
        """The index of the compiler in `argv`, after launchers such as ccache."""
        while argv[self.driver_index + 1 :] and (
            os.path.basename(argv[self.driver_index]) in LAUNCHERS
        ):
            self.driver_index += 1
        self.driver_name, *self.args = argv[self.driver_index :]
        self._options: list[Option] | None = None
        self._driver_path: str | None = None

    @property
    def options(self) -> list[Option]:
        """The parsed `args`, with response files expanded. Access may raise ResponseFileError."""
        if self._options is None:
            self._options = options.parse_options(response_files.expand_response_files(self.args))
        return self._options

    @property
    def driver_path(self) -> str | None:
        """The program that `driver_name` resolves to, or None if there is none."""
        self._driver_path = self._driver_path or resolve_program(self.driver_name)
        return self._driver_path

    def has_option(self, *names: str) -> bool:
        return any(option.name in names for option in self.options)


def classify_command(invocation: Invocation) -> str:
    """Return the kind of `invocation`, which is one of the constants from PASS_THROUGH on."""
    try:
        parsed = invocation.options
        if not parsed or any(option.traits & options.NO_LINK for option in parsed):
            return PASS_THROUGH
        is_compile = invocation.has_option("-c")
        if is_compile and not (_has_sycl_flag(invocation) or _is_aot_compile(parsed)):
            return PASS_THROUGH
        program = invocation.driver_path
        if program is None or _is_elf_program(program, _GNU_DRIVERS):
            return PASS_THROUGH
        if is_compile and (invocation.driver_index or _is_elf_program(program, LAUNCHERS)):
            return CACHED_COMPILE
        if not is_driver(program):
            names = {arg.replace("_", "-").partition(":")[0] for arg in invocation.args}
            return COMPILER_WRAPPER if names.isdisjoint(_MPI_QUERY_OPTIONS) else PASS_THROUGH
        if _is_sycl_enabled(program, parsed):
            return SYCL_COMPILE if is_plain_compile(invocation) else SYCL_LINK
        return CLANG_OFFLOAD_LINK if is_offload_link(parsed) else PASS_THROUGH
    except response_files.ResponseFileError:
        is_link = "-fsycl" in invocation.args and "-c" not in invocation.args
        return SYCL_LINK if is_link else PASS_THROUGH


def is_plain_compile(invocation: Invocation) -> bool:
    """Return True if `invocation` has no link, not even the device link of an AOT compile."""
    return invocation.has_option("-c") and not _is_aot_compile(invocation.options)


def is_offload_link(parsed: list[Option]) -> bool:
    """Return True if the `parsed` options request a link of OpenMP, CUDA or HIP device code."""
    names = {option.name for option in parsed}
    is_openmp = "-fopenmp" in names and "--offload-arch" in names
    return "-c" not in names and (is_openmp or not names.isdisjoint(_OFFLOAD_OPTIONS))


def find_programs(name: str) -> list[str]:
    """Return the absolute path of each executable that `name` matches, in PATH order."""
    directories = [""] if "/" in name else os.get_exec_path()
    paths = (os.path.join(directory, name) for directory in directories)
    return [
        os.path.abspath(path) for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)
    ]


def is_pruner(program: str) -> bool:
    return os.path.basename(os.path.realpath(program)) == "pruner"


def get_pruner_path() -> str:
    """Return the path of the installed `pruner` script, also under `python -m pruner`."""
    default_path = os.path.join(os.path.dirname(sys.executable), "pruner")
    return os.path.realpath(sys.argv[0] if is_pruner(sys.argv[0]) else default_path)


def find_shim(path: str) -> str | None:
    """Follow the symlinks from `path`, and return the last one that has a compiler's name."""
    shim = None
    for _ in range(_MAX_SYMLINK_DEPTH):
        if os.path.basename(path) in COMPILER_SHIMS:
            shim = path
        if not os.path.islink(path):
            break
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.readlink(path))
    return shim


def resolve_program(name: str) -> str | None:
    """Return the program that `name` runs. A shim resolves to the next program of its name."""
    programs = find_programs(name)
    if programs and is_pruner(programs[0]):
        programs = find_programs(os.path.basename(find_shim(programs[0]) or name))
    return next((program for program in programs if not is_pruner(program)), None)


def bypass_shim(name: str) -> str:
    """Return the `argv[0]` that runs the real program for `name`.

    It stays `name` unless that is a shim, because flang compiles it into `compiler_options()`.
    """
    program = resolve_program(name)
    return program if program and find_programs(name)[:1] != [program] else name


def is_driver(program: str) -> bool:
    """Return True if `program` is clang, flang or Intel's driver, and not a wrapper of one."""
    directory = os.path.dirname(os.path.realpath(program))
    companions = ("compiler/clang", "sycl-post-link", "../lib/clang")
    return _is_elf_program(program, DRIVERS) and any(
        os.path.exists(f"{directory}/{companion}") for companion in companions
    )


def predict_config_args(driver_path: str, parsed: list[Option]) -> list[str]:
    """Return the arguments that config files and variables add to `parsed`, without a dry run."""
    directory, name = os.path.split(os.path.realpath(driver_path))
    if os.path.basename(directory) == "compiler":
        directory = os.path.dirname(directory)
        name = "icpx" if driver_path.endswith("++") else "icx"
    name = "icpx" if name == "dpcpp" else name
    paths = [os.environ.get(f"{name.upper()}CFG") or f"{directory}/{name}.cfg"]
    for config_directory in (directory, f"{directory}/compiler"):
        paths += [f"{config_directory}/{mode}.cfg" for mode in ("clang", "clang++")]
    paths += [option.value or "" for option in parsed if option.name == "--config"]
    return read_config_args([path for path in paths if os.path.isfile(path)])


def read_config_args(paths: list[str]) -> list[str]:
    """Return the arguments in the config files at `paths` and in Intel's flag variables."""
    args = [arg for path in paths for arg in response_files.read_config_file(path)]
    for name in ("__INTEL_PRE_CFLAGS", "__INTEL_POST_CFLAGS"):
        args += response_files.split_arguments(os.environ.get(name, ""))
    return response_files.expand_response_files(args)


def _is_elf_program(path: str, names: tuple[str, ...]) -> bool:
    """Return True if `path` is an ELF file with one of `names`, ignoring a triple or a version."""
    path = os.path.realpath(path)
    name = os.path.basename(path).rstrip("0123456789.").removesuffix("-")
    if name not in names and name.rpartition("-")[2] not in names:
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


def _is_aot_compile(parsed: list[Option]) -> bool:
    """Return True if a compile with the `parsed` options includes a device link."""
    targets = "".join(option.value or "" for option in parsed if option.name == "-fsycl-targets")
    is_rdc_disabled = any(option.name in ("-fno-sycl-rdc", "-fno-gpu-rdc") for option in parsed)
    return is_rdc_disabled and any(name in targets for name in _INTEL_AOT_TARGETS)


def _has_sycl_flag(invocation: Invocation) -> bool:
    """Return True if the command itself enables SYCL. No file is read."""
    return invocation.has_option("-fsycl") or os.path.basename(invocation.driver_name) == "dpcpp"


def _is_sycl_enabled(driver_path: str, parsed: list[Option]) -> bool:
    flags = _list_sycl_flags(parsed) or _list_sycl_flags(
        options.parse_options(predict_config_args(driver_path, parsed))
    )
    return flags[-1] == "-fsycl" if flags else os.path.basename(driver_path) == "dpcpp"


def _list_sycl_flags(parsed: list[Option]) -> list[str]:
    return [option.name for option in parsed if option.name in ("-fsycl", "-fno-sycl")]
