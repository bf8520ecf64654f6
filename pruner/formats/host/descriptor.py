"""Reads the SYCL images that `clang-offload-wrapper` embeds in a host file.

Each image has a descriptor that points to its code, options, entry names and property sets. A
stripped file has no symbol for a descriptor, so it is found by its first bytes (version, offload
kind) and confirmed by its code pointer, which must be in `.tgtimg` or point into an image section.
"""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pruner.formats.containers import bundle
from pruner.formats.host import elf
from pruner.formats.host.memory_image import AddressSpace
from pruner.formats.region import FormatError, Region, add_error_context

PropertySets = dict[str, dict[str, int | bytes]]

TARGET_NAME_PATTERN = rb"(spir64(_gen|_x86_64)?|nvptx64|amdgcn|amdgpu[\d.a-f]*)\0"
"""Every descriptor points to a match, so a file without one has no image, in any layout."""

_IMAGE_SECTIONS = (bundle.SECTION_PREFIX, "OFFLOAD_DEVICE_CODE")
_KIND_SYCL = 4
# By version, the word index of the code pointer. Version 3 has no manifest before it.
_CODE_POINTER_INDEX = {2: 6, 1: 6, 3: 4}
# Sizes in 64-bit words.
_OLD_ENTRY_WORDS, _NEW_ENTRY_WORDS, _PROPERTY_SET_WORDS, _PROPERTY_WORDS = 4, 7, 3, 4
_PROPERTY_U32 = 1
_MAX_UNCOUNTED_STRING_LENGTH = 256  # covered by the budget of the table that points to it


class WrappedImage(NamedTuple):
    kind: str
    target: str
    code: Region
    entry_names: tuple[str, ...]
    properties: PropertySets
    options: tuple[str, str] = ("", "")
    """The runtime's compile options and link options for the image."""


def read_images(file: elf.ObjectFile) -> Iterator[WrappedImage]:
    """Yield the images of `file` in registration order.

    A generator bounds memory: the properties are larger than all else that is kept of a library.
    """
    image_sections = [
        section for name in (".tgtimg", *_IMAGE_SECTIONS) for section in file.get_sections(name)
    ]
    if not any(section.sh_flags & elf.SHF_ALLOC for section in image_sections):
        return
    address_space = AddressSpace(file)
    unmatched_images = _read_image_list(address_space)
    has_image_list, code_addresses = bool(unmatched_images), set()
    # A corrupt table could point every image at one huge array.
    reader = _DescriptorReader(address_space, budget=4 * len(file.data))
    for address, code_index in _find_descriptor_candidates(address_space):
        try:
            fields = address_space.read_words(address, code_index + 6, "image")
        except FormatError:
            continue
        start = fields[code_index]
        section = address_space.find_section(start)
        is_code = start in unmatched_images or (
            section and section.name.startswith(_IMAGE_SECTIONS)
        )
        if is_code and start not in code_addresses:
            code_addresses.add(start)
            unmatched_images.pop(start, None)
            with add_error_context(f"image at {start:#x}"):
                image = reader.read_image(fields[1:4], *fields[code_index:])
            yield image
            if has_image_list and not unmatched_images:
                return
    for start, size in unmatched_images.items():
        yield _read_raw_image(address_space, start, size)


def _read_image_list(address_space: AddressSpace) -> dict[int, int]:
    """Return the size of each image in `.tgtimg` by its address."""
    sizes: dict[int, int] = {}
    for section in (section for section in address_space.sections if section.name == ".tgtimg"):
        words = address_space.read_words(section.sh_addr, len(section.data) // 8, ".tgtimg")
        sizes.update(zip(words[0::2], words[1::2], strict=False))
    sizes.pop(0, None)
    return sizes


def _find_descriptor_candidates(address_space: AddressSpace) -> Iterator[tuple[int, int]]:
    """Yield the address of each possible descriptor, and the word index of its code pointer."""
    data_sections = [
        section
        for section in address_space.sections
        if section.sh_type == elf.SHT_PROGBITS
        and not section.sh_flags & elf.SHF_EXECINSTR
        and not section.name.startswith(_IMAGE_SECTIONS)
    ]
    for section in sorted(
        data_sections, key=lambda section: not section.name.startswith(".data.rel")
    ):
        yield from heapq.merge(
            *(_find_signatures(section, version) for version in _CODE_POINTER_INDEX)
        )


def _find_signatures(section: elf.Section, version: int) -> Iterator[tuple[int, int]]:
    signature = bytes([version, 0, _KIND_SYCL])
    offset = section.data.find(signature)
    while offset >= 0:
        if offset % 8 == 0:
            yield section.sh_addr + offset, _CODE_POINTER_INDEX[version]
        offset = section.data.find(signature, offset + 1)


def _read_raw_image(address_space: AddressSpace, start: int, size: int) -> WrappedImage:
    """Describe an image that has no SYCL descriptor, such as an OpenMP one."""
    code = address_space.get_region_at(start, ".tgtimg record").get_slice(0, size, "image")
    section = address_space.find_section(start)
    name = section.name if section else ""
    if not name.startswith(bundle.SECTION_PREFIX):
        return WrappedImage("unknown", "unknown", code, (), {})
    kind, _, target = name.removeprefix(bundle.SECTION_PREFIX).partition("-")
    return WrappedImage(kind, target, code, (), {})


class _DescriptorReader:
    def __init__(self, address_space: AddressSpace, budget: int) -> None:
        self._address_space = address_space
        self._budget = budget

    def read_image(self, string_pointers: Sequence[int], *bounds: int) -> WrappedImage:
        """Read the target and options at `string_pointers`, and the tables within `bounds`.

        `bounds` has the start and end addresses of the code, the entries and the property sets.
        """
        target, compile_options, link_options = map(self._read_string, string_pointers)
        code = self._address_space.get_region_at(bounds[0], "code").get_slice(
            0, bounds[1] - bounds[0], "code"
        )
        set_table = self._read_table(*bounds[4:6])
        properties = {
            self._read_string(set_table[index]): self._read_properties(
                self._read_table(set_table[index + 1], set_table[index + 2])
            )
            for index in range(0, len(set_table) - _PROPERTY_SET_WORDS + 1, _PROPERTY_SET_WORDS)
        }
        entry_names = self._read_entry_names(self._read_table(*bounds[2:4])) or list(
            properties.get("SYCL/kernel names", ())
        )
        options = (compile_options, link_options)
        return WrappedImage("sycl", target, code, tuple(entry_names), properties, options)

    def _read_entry_names(self, words: Sequence[int]) -> list[str]:
        # The new layout has its name where the old one has flags, which are zero.
        is_new = len(words) >= _NEW_ENTRY_WORDS and words[3]
        return list(
            map(
                self._read_string,
                words[3::_NEW_ENTRY_WORDS] if is_new else words[1::_OLD_ENTRY_WORDS],
            )
        )

    def _read_properties(self, words: Sequence[int]) -> dict[str, int | bytes]:
        values: dict[str, int | bytes] = {}
        for index in range(0, len(words) - _PROPERTY_WORDS + 1, _PROPERTY_WORDS):
            name, (value, kind, size) = (
                self._read_string(words[index]),
                words[index + 1 : index + _PROPERTY_WORDS],
            )
            if kind & 0xFFFFFFFF == _PROPERTY_U32:
                values[name] = size
            else:
                self._consume_budget(size)
                values[name] = self._address_space.read_bytes(value, size, "property")
        return values

    def _read_table(self, begin: int, end: int) -> Sequence[int]:
        self._consume_budget(max(end - begin, 0))
        return (
            self._address_space.read_words(begin, (end - begin) // 8, "table")
            if begin != end
            else ()
        )

    def _read_string(self, address: int) -> str:
        text = self._address_space.read_string(address)
        if len(text) > _MAX_UNCOUNTED_STRING_LENGTH:
            self._consume_budget(len(text) // 16)
        return text

    def _consume_budget(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise FormatError("descriptor tables overlap: total size exceeds 4 times the file size")
