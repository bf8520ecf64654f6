"""Finds the files and variables that a tool reads outside the graph, and detects side effects.

The analysis is conservative: any token of an argument, a variable or a configuration file may be a
path.
"""

import glob
import os
import re
from collections.abc import Sequence
from itertools import pairwise

from pruner.formats.device import bitcode
from pruner.formats.region import FormatError, map_file
from pruner.invocation import classification, response_files
from pruner.toolchain import tools
from pruner.util.environment import get_stable_environment, select_variables

_EXTRA_OUTPUT_OPTION = re.compile(
    r"-.*(dump|save-temps|stats|report|remark|record-|time-(passes|trace)|allow_caching|cache_dir"
    r"|gen_file|cpp_file|out_dir|keep(-dir)?$)",
    re.I,
)
_SIDE_EFFECT_SETTING = re.compile(
    r"dump|override.*(shader|kernel)|shaderoverride|tofile|log_?(file|dir)", re.I
)
_FALSE_VALUES = ("", "0", "false")
_ASSIGNMENT = re.compile(r"(\w+)[ \t]*=[ \t]*([^\s,'\"]*)")
_DIRECTORY_OPTION = re.compile(r"-[BIL]|-.*(?i:dir|path|include|folder)")
_TOKEN_SEPARATORS = re.compile(r"[\s,=:;@'\"]+")
_MAX_OPTION_FILE_SIZE = 1 << 20


def list_programs(argv: Sequence[str]) -> list[str]:
    """Return the tool of `argv`, and the programs that it searches for and starts."""
    programs = [argv[0]]
    for name, locations in tools.get_tool_spec(argv[0]).searched_programs:
        values = dict(arg.partition("=")[::2] for arg in argv)
        paths = (f"{values[option]}/{path}" for option, path in locations if option in values)
        programs.append(next(filter(classification.find_programs, paths), name))
    return programs


class ImplicitInputs:
    def __init__(self, tool: str, args: Sequence[str], tool_files: Sequence[str]) -> None:
        """Analyze `args` and the environment. `tool_files` are the installed files of `tool`."""
        self.flags: list[str] = []
        """`args` without the toolchain's paths."""
        self.files: list[str] = []
        self.missing_paths: list[str] = []
        """The tokens that name no file yet. If such a file appears, the tool has written it."""
        self.uncacheable_reason = ""
        """The first reason found why the action cannot be cached, or an empty string."""
        self._spec = tools.get_tool_spec(tool)
        known_variables = select_variables(
            f"{tools.COMMON_VARIABLES}|{self._spec.environment_pattern}"
        )
        switch = self._spec.read_all_variables_switch
        reads_all_variables = switch and switch in os.environ
        self.environment = get_stable_environment() if reads_all_variables else known_variables
        """The environment variables that the tool reads."""
        self._scan_args(args)
        for name, value in self.environment.items():
            self._scan_settings(f"{name}={value}")
            if name in known_variables and name != "COMPILER_PATH":
                self._scan_text(value)
        self.files += self._spec.data_files
        installed_configs = (path for path in tool_files if path.endswith(".cfg"))
        for path in (*self._spec.config_files, *installed_configs):
            self._scan_file(path)

    def _mark_uncacheable(self, reason: str) -> None:
        self.uncacheable_reason = self.uncacheable_reason or reason

    def _scan_args(self, args: Sequence[str]) -> None:
        spec = self._spec
        unused_path = re.compile(spec.unused_path_pattern)
        for previous, arg in pairwise(["-", *args]):
            if previous and unused_path.fullmatch(previous) and "=" not in previous:
                continue
            patterns = [
                f"{glob.escape(arg.removeprefix(option))}/{pattern}"
                for option, pattern in spec.directory_options
                if arg.startswith(option)
            ]
            for pattern in patterns:
                self.files += sorted(glob.glob(pattern))
            if patterns or (arg and unused_path.fullmatch(arg)):
                arg = arg.partition("=")[0]
            elif _is_bitcode_file(path := arg.rpartition("=")[2]):
                self.files.append(path)
                arg = arg.removesuffix(path) + os.path.basename(path)
            elif not re.fullmatch(spec.text_option_pattern, arg):
                self._scan_text(arg, previous)
            self.flags.append(arg)

    def _scan_text(self, text: str, previous: str = "") -> None:
        """Find paths in any spelling in `text`: `@a`, `-x=a`, `-xa`, `'-x a -y b'` or `a,b`."""
        for path in (text, text.removeprefix("@"), text.partition("=")[2]):
            if " " in path and os.path.isfile(path):
                self._scan_file(path)
                return
        self._scan_settings(text)
        for token in filter(None, _TOKEN_SEPARATORS.split(text)):
            if _EXTRA_OUTPUT_OPTION.match(token):
                self._mark_uncacheable(f"option {token} writes a side output")
            self._scan_token(token, previous)
            previous = token

    def _scan_token(self, token: str, previous: str) -> None:
        if token[0] == "+" or token == os.devnull:
            return
        candidates = [token]
        if token[0] == "-":
            has_path = "." in token or "/" in token or _DIRECTORY_OPTION.fullmatch(token[:2])
            candidates = [token[index:] for index in range(2, len(token))] if has_path else []
        if path := next(filter(os.path.isfile, candidates), None):
            self._scan_file(path)
            return
        self.missing_paths += candidates[:1]
        takes_directory = _DIRECTORY_OPTION.match(token if token[0] == "-" else previous)
        if "/" in token or (takes_directory and any(map(os.path.isdir, candidates[:1]))):
            self._mark_uncacheable(f"{token} names a directory or a missing file")

    def _scan_settings(self, text: str) -> None:
        for name, value in _ASSIGNMENT.findall(text):
            if _SIDE_EFFECT_SETTING.search(name) and value.lower() not in _FALSE_VALUES:
                self._mark_uncacheable(f"{name} makes it access files outside the cache key")

    def _scan_file(self, path: str) -> None:
        """Add `path` to `files`. If it is a text file, scan its content as options."""
        if path in self.files:
            return
        self.files.append(path)
        try:
            data = map_file(path)
        except FormatError:
            return
        if len(data) <= _MAX_OPTION_FILE_SIZE and data.find(b"\0") < 0:
            text = re.sub(r"^\s*(#|//).*", "", os.fsdecode(bytes(data)), flags=re.M)
            self._scan_settings(text)
            for previous, arg in pairwise(["", *response_files.split_arguments(text)]):
                self._scan_text(arg, previous)


def identify_host_cpu() -> str:
    """Return the vendor, the model and the feature flags of this machine's first CPU."""
    with open("/proc/cpuinfo") as file:
        first_cpu = file.read(1 << 14).partition("\n\n")[0]
    return "\n".join(re.findall(r"^(?:vendor_id|cpu family|model|flags)\s*:.*", first_cpu, re.M))


def _is_bitcode_file(path: str) -> bool:
    if "/" not in path or not os.path.isfile(path):
        return False
    with open(path, "rb", buffering=0) as file:
        return file.read(len(bitcode.MAGIC)) == bitcode.MAGIC
