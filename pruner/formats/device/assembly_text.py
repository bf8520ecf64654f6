"""Splits LLVM assembly or PTX into definitions, to fingerprint and to weigh its kernels."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from pruner.formats.device import definitions, llvm_text, ptx
from pruner.formats.device.definitions import Definition, KernelFingerprint
from pruner.formats.device.module import Kernel

_LLVM_DEFINITION = re.compile(rf"^(?:define [^@\n]*)?{llvm_text.SYMBOL_PATTERN}(?=\(| = )", re.M)


class AssemblySyntax(NamedTuple):
    parse_definitions: Callable[[str], dict[str, str]]
    """Parser that maps each name to its definition. Only that of a function has several lines."""
    reference_pattern: re.Pattern[str]
    local_name_pattern: re.Pattern[str]
    ignored_pattern: re.Pattern[str]
    """Text that may differ between two compiles of one source."""

    def compute_fingerprints(
        self, text: str, kernels: Collection[str]
    ) -> dict[str, KernelFingerprint]:
        """Return the fingerprint of each of `kernels` that `text` defines."""
        bodies = self.parse_definitions(text)

        def normalize_definition(name: str) -> Definition[str]:
            references: list[str] = []
            local_ids: dict[str, int] = {}

            def renumber_local(local: re.Match[str]) -> str:
                return f"%{local_ids.setdefault(local[0].lstrip('%'), len(local_ids))}"

            def replace_reference(reference: re.Match[str]) -> str:
                if reference[1] not in bodies:
                    return reference[0]
                references.append(reference[1])
                return "@"

            body = self.ignored_pattern.sub("", bodies[name])
            body = self.local_name_pattern.sub(renumber_local, body)
            content = "".join(self.reference_pattern.sub(replace_reference, body).split())
            return Definition(content, references, "\n" in bodies[name])

        return definitions.compute_fingerprints(_find_roots(bodies, kernels), normalize_definition)

    def compute_kernel_weights(self, text: str, kernels: Collection[Kernel]) -> dict[str, int]:
        """Return the share of `text` of each of `kernels`, if there are several."""
        bodies = self.parse_definitions(text) if len(kernels) > 1 else {}
        references = {
            name: bodies.keys() & self.reference_pattern.findall(body)
            for name, body in bodies.items()
        }
        sizes = {name: len(body) for name, body in bodies.items()}
        roots = _find_roots(bodies, (kernel.symbol for kernel in kernels))
        return definitions.compute_kernel_weights(roots, sizes, references)


def _find_roots(quoted_names: Iterable[str], kernels: Iterable[str]) -> dict[str, str]:
    """Map each of `kernels` to its spelling in `quoted_names`."""
    kernel_set = set(kernels)
    return {
        name: quoted_name
        for quoted_name in quoted_names
        if (name := llvm_text.unquote_symbol_name(quoted_name)) in kernel_set
    }


def _parse_llvm_definitions(text: str) -> dict[str, str]:
    headers = list(_LLVM_DEFINITION.finditer(text))
    ends = [*(header.start() for header in headers[1:]), len(text)]
    bodies: dict[str, str] = {}
    for header, end in zip(headers, ends, strict=False):
        body, brace, _ = text[header.end() : end].partition("\n}")
        bodies[header[1]] = body if brace else body.partition("\n")[0]
    return bodies


LLVM_SYNTAX = AssemblySyntax(
    _parse_llvm_definitions,
    re.compile(llvm_text.SYMBOL_PATTERN),
    re.compile(r'%(?:"[^"\n]*"|[-\w$.]+)|^[-\w$.]+(?=:)', re.M),
    re.compile(
        r"^ +#dbg_.*\n|^.*@llvm\.(?:dbg|lifetime)\..*\n|,? ![\w.]+ !\d+|[!#]\d+|;.*"
        r'|%"?(?:class|struct|union)\.(?:[^"\n]*"|[-\w$.]+)|\bcomdat\b|\w*unnamed_addr',
        re.M,
    ),
)
PTX_SYNTAX = AssemblySyntax(
    ptx.parse_definitions,
    re.compile(r"(?<![\w$%.])([A-Za-z_][\w$]*)"),
    re.compile(r"%[a-z]+\d+|\$L__\w+|__local_depot\d+|\b\w*param_?\d+"),
    re.compile(r"^\.loc\s.*|^\$L__(?:tmp|func_)\w+:", re.M),
)
