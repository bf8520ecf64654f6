"""Reads the members of archives, and the payloads that clang's bundler embeds in objects."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from pruner.formats.containers import bundle
from pruner.formats.device import registry
from pruner.formats.host import archive, elf
from pruner.formats.region import Region, add_error_context, map_file

KERNEL_NAME_PREFIXES = ("_ZTS", "__sycl_kernel_")
"""The prefixes of SYCL kernel names."""

_AOT_TARGET_INFIX = "_image-"


class Payload(NamedTuple):
    kind: str
    """`sycl`, `openmp`, `hip` or `cuda`; `host` for the host code of a standalone bundle."""
    target: str
    data: Region
    symbols: tuple[str, ...] = ()
    """The definitions that `.tgtsym` lists. The list may be incomplete, even when it is empty."""

    @property
    def bundle_id(self) -> str:
        return f"{self.kind}-{self.target}"

    @property
    def is_aot_object(self) -> bool:
        """Whether this is a host object of AOT images, from `-c -fno-sycl-rdc`."""
        return _AOT_TARGET_INFIX in self.target


class ResolvedMember(NamedTuple):
    name: str
    """The name in linker notation: `lib/libk.a(k.o)`."""
    file: str
    """The file that contains `data`; for a thin archive, the member's file."""
    data: Region


def resolve_archive_members(path: str, data: Region) -> Iterator[ResolvedMember]:
    for member in archive.read_members(data):
        name = f"{path}({member.name})"
        if member.data is not None:
            yield ResolvedMember(name, path, member.data)
            continue
        file = os.path.join(os.path.dirname(path), member.name)
        with add_error_context(f"member {member.name}"):
            content = map_file(file)
            if member.nested_offset is not None:
                content = archive.read_member_at(content, member.nested_offset)
        yield ResolvedMember(name, file, content)


def read_bundled_payloads(data: Region) -> list[Payload]:
    """Return the payloads if `data` is a fat ELF object or a standalone bundle, or else none."""
    if data.startswith(elf.MAGIC_ELF64_LSB):
        return read_section_payloads(elf.ElfFile(data))
    if bundle.is_bundle(data):
        return [
            _create_payload(bundle_id, content)
            for bundle_id, content in bundle.read_bundle(data)[0]
        ]
    return []


def read_section_payloads(file: elf.ObjectFile) -> list[Payload]:
    if file.e_type != elf.ET_REL:
        return []
    entries = [
        (section.name.removeprefix(bundle.SECTION_PREFIX), section.data)
        for section in file.get_sections(bundle.SECTION_PREFIX)
        # Allocated sections of this name are compiled images, in a wrapper object.
        if not section.sh_flags & elf.SHF_ALLOC
    ]
    if not entries:
        return []
    # `ld -r` concatenates sections, so the host entry has one byte for each object merged.
    is_merged = (
        sum(len(content) for bundle_id, content in entries if bundle_id.startswith("host-")) > 1
    )
    symbols = {} if is_merged else read_target_symbols(file)
    payloads = []
    for bundle_id, content in entries:
        if not bundle_id.startswith("host-"):
            with add_error_context(f"section {bundle.SECTION_PREFIX}{bundle_id}"):
                for module in _split_merged_payload(content) if is_merged else [content]:
                    payloads.append(
                        _create_payload(bundle_id, module, tuple(symbols.get(bundle_id, ())))
                    )
    return payloads


def read_target_symbols(file: elf.ObjectFile) -> dict[str, list[str]]:
    """Return the names in `.tgtsym`, by bundle id."""
    symbols: dict[str, list[str]] = {}
    for section in file.get_sections(".tgtsym"):
        for record in os.fsdecode(bytes(section.data)).split("\0"):
            bundle_id, _, name = record.partition(".")
            if name:
                symbols.setdefault(bundle_id, []).append(name)
    return symbols


def _create_payload(bundle_id: str, data: Region, symbols: tuple[str, ...] = ()) -> Payload:
    kind, _, target = bundle_id.partition("-")
    return Payload(kind, target, data, symbols)


def _split_merged_payload(data: Region) -> Iterator[Region]:
    while data:
        size = registry.open_code(data).get_module_size()
        yield data.get_slice(0, size, "merged payload")
        data = data.get_suffix(size, "merged payload")
