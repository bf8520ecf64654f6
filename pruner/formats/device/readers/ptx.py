"""PTX, NVIDIA's assembly text, as device code."""

import os
import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from pruner.formats.device import openmp_names, ptx
from pruner.formats.device.module import Kernel, ModuleSummary
from pruner.formats.device.registry import DeviceCode
from pruner.formats.region import FormatError

if TYPE_CHECKING:
    from pruner.formats.device.definitions import KernelFingerprint

_EXTERN_VARIABLE_PATTERN = r"\n\.extern\s+\.global\s[^;\[\n]*\s([\w$]+)\s*[;\[]"
_LOCAL_VARIABLE_PATTERN = r"^\s?\.(?:global|const|shared) [^=;\n]*? ([A-Za-z_$][\w$]*)"
_DEBUG_INFO_PATTERN = r"^[ \t]*+\.(?:section\s++\.debug_[^}]*+|loc\s.*)"


class PtxCode(DeviceCode):
    format_name, file_suffix, is_self_delimiting = "ptx", "ptx", False

    @property
    def _text(self) -> str:
        return os.fsdecode(bytes(self.data))

    def validate(self) -> None:
        code = re.sub(rb'//[^\n]*|"[^"\n]*"', b"", self.data.read_lines("PTX")).rstrip()
        last_line = code.rpartition(b"\n")[2].lstrip()
        is_terminated = code.endswith((b"}", b";")) or last_line.startswith(
            (b".file", b".address_size")
        )
        if not is_terminated or code.count(b"{") != code.count(b"}"):
            raise FormatError("PTX ends inside a declaration")

    def read_module(self) -> ModuleSummary:
        functions = [
            (match[1], os.fsdecode(match[2])) for match in self._search(ptx.FUNCTION_PATTERN)
        ]
        kernels = dict.fromkeys(Kernel(name) for kind, name in functions if kind == b"entry")
        variables = (os.fsdecode(match[1]) for match in self._search(ptx.VARIABLE_PATTERN))
        names = dict.fromkeys([*(name for _, name in functions), *variables])
        return ModuleSummary(tuple(kernels), tuple(names))

    def read_target(self) -> tuple[str, str]:
        match = re.search(rb"^\.target\s+(\w+)", self.data.get_prefix(8192).get_view(), re.M)
        return "nvptx64", match[1].decode() if match else ""

    def compute_kernel_weights(self) -> dict[str, int]:
        from pruner.formats.device.assembly_text import PTX_SYNTAX

        return PTX_SYNTAX.compute_kernel_weights(self._text, self.read_module().kernels)

    def compute_fingerprints(self, kernels: Collection[str]) -> dict[str, KernelFingerprint]:
        from pruner.formats.device.assembly_text import PTX_SYNTAX

        return PTX_SYNTAX.compute_fingerprints(self._text, kernels)

    def find_undefined_variables(self) -> list[str]:
        return [os.fsdecode(match[1]) for match in self._search(_EXTERN_VARIABLE_PATTERN)]

    def get_debug_info_size(self) -> int:
        if self.data.find(b".debug_") < 0:
            return 0
        return sum(len(match[0]) for match in self._search(_DEBUG_INFO_PATTERN))

    def strip_code(self, strip_names: bool, strip_debug_info: bool) -> Iterator[bytes]:
        text = self._text
        if strip_names:
            kernels = (kernel.symbol for kernel in self.read_module().kernels)
            text = (openmp_names.create_normalizer(kernels) or str)(text)
        if strip_debug_info:
            pattern = rf"(?m){_DEBUG_INFO_PATTERN}|^[ \t]*+\.file\s.*|//.*"
            text = ascii(re.sub(pattern, "", text).split())
        elif strip_names:
            local_names = re.findall(_LOCAL_VARIABLE_PATTERN, text, re.M)
            indexes = {name: f"@{index}" for index, name in enumerate(local_names)}
            text = re.sub(r"[\w$]+", lambda name: indexes.get(name[0], name[0]), text).rstrip("\0")
        yield os.fsencode(text)

    def _search(self, pattern: str) -> Iterator[re.Match[bytes]]:
        return re.finditer(pattern.encode(), self.data.get_view(), re.M)
