"""Reads the symbols of LLVM bitcode of any release.

A file is the magic and a sequence of top-level blocks: the producer's name, the module and a string
table. The module has a record for each function and variable. New releases only append fields to
those. Types, attributes and instructions do change, but are in nested blocks that this module
skips. `llvm_text` reads those.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from struct import Struct
from typing import Literal, NamedTuple

from pruner.formats.device import bitcode_metadata
from pruner.formats.device.bitstream import (
    BitRange,
    BitstreamBlock,
    BitstreamCursor,
    BitstreamRecord,
    decode_text,
    read_top_level_blocks,
)
from pruner.formats.device.module import Kernel, ModuleSummary
from pruner.formats.region import FormatError, Region

MAGIC = b"BC\xc0\xde"
PTX_KERNEL, SPIR_KERNEL, AMDGPU_KERNEL = KERNEL_CONVENTIONS = (71, 76, 91)

SymbolKind = Literal["function", "variable", "alias", "ifunc"]

ATTRIBUTE_GROUP_BLOCK = 10

# The oldest supported llvmlite reads all bitcode of these producers.
_OLDER_PRODUCER_PATTERN = r"$|LLVM(1?\d|2[01])\.|Intel\.oneAPI\..*_202[0-5]\."
_BLOCK_HEADER = Struct("<4xI")
_MODULE, _CONSTANTS, _IDENTIFICATION, _VALUE_NAMES, _METADATA, _STRINGS = 8, 11, 13, 14, 15, 23
_TYPES, _THIN_LTO_SUMMARY = 17, 20
# Record codes of the module block.
_VERSION, _TRIPLE, _ASSEMBLY, _SECTION_NAME, _VARIABLE, _FUNCTION, _COMDAT = 1, 2, 4, 5, 7, 8, 12
_VALUE_NAMES_OFFSET, _SOURCE_NAME, _HASH = 13, 16, 17
# Record codes of other blocks.
_PRODUCER, _EPOCH = 1, 2
_SET_TYPE, _STRING, _C_STRING = 1, 8, 9
_STRUCT_NAME = 19
_NAME_OPERAND_INDEX = {1: 1, 3: 2}

_STRING_TABLE_VERSION = 2
"""The module's version since LLVM 5."""
_SYMBOL_KINDS: dict[int, SymbolKind] = {
    _VARIABLE: "variable",
    _FUNCTION: "function",
    9: "alias",
    14: "alias",
    18: "ifunc",
}
_OLD_ALIAS = 9
_PARTITION_OPERAND_INDEX = {_VARIABLE: 14, _FUNCTION: 17}
"""The operand with the offset of a symbol's partition name. The next one is the name's length."""
_LINKAGES = {
    number: name
    for name, numbers in {
        "external": (0, 5, 6, 15),
        "appending": (2,),
        "internal": (3,),
        "extern_weak": (7,),
        "common": (8,),
        "private": (9, 13, 14),
        "available_externally": (12,),
        "weak": (1, 16),
        "weak_odr": (10, 17),
        "linkonce": (4, 18),
        "linkonce_odr": (11, 19),
    }.items()
    for number in numbers
}


class BitcodeSymbol(NamedTuple):
    name: str
    """Empty for an unnamed symbol."""
    kind: SymbolKind
    is_defined: bool
    linkage: str
    """The keyword of LLVM assembly, or `unknown`."""
    calling_convention: int | None = None
    """LLVM's numeric id; None unless the symbol is a function."""


class BitcodeModule:
    """The module in a bitcode file. Parsing time depends on the symbol count, not on the size."""

    def __init__(self, data: Region) -> None:
        self.data = data
        self.producer = ""
        self.module_block, self._string_table = self._find_module()
        self.blocks: list[BitstreamBlock] = []
        self._records: list[BitstreamRecord] = []
        self._cursor = BitstreamCursor(self.module_block)
        self._symbol_bit_offsets = []
        for entry in self._cursor:
            if isinstance(entry, BitstreamBlock):
                self.blocks.append(entry)
                continue
            self._records.append(entry)
            if entry.code in _SYMBOL_KINDS:
                self._symbol_bit_offsets.append(self._cursor.record_bit_offset)
        version = next(
            (value for operands in self._select_operands(_VERSION) for value in operands), 0
        )
        if version > _STRING_TABLE_VERSION:
            raise FormatError(f"bitcode of version {version} is not supported")
        self.triple = "".join(self._select_strings(_TRIPLE))
        self._symbol_records = [record for record in self._records if record.code in _SYMBOL_KINDS]
        self._has_string_table = version == _STRING_TABLE_VERSION
        if self._has_string_table:
            names = [self._read_name(record) for record in self._symbol_records]
            self._symbol_records = [
                BitstreamRecord(code, operands[2:]) for code, operands, _ in self._symbol_records
            ]
        else:
            names = self._read_legacy_names()
        self.symbols = list(map(_parse_symbol, names, self._symbol_records, strict=False))
        """Every function, variable, alias and ifunc, in the module's order."""

    def find_kernels(self) -> list[BitcodeSymbol]:
        defined = {index: symbol for index, symbol in enumerate(self.symbols) if symbol.is_defined}
        kernels = [
            symbol for symbol in defined.values() if symbol.calling_convention in KERNEL_CONVENTIONS
        ]
        has_convention = any(kernel.calling_convention == PTX_KERNEL for kernel in kernels)
        if not defined or has_convention or not self.triple.startswith("nvptx"):
            return kernels
        # Before LLVM 20, NVIDIA's kernels are marked in the metadata alone.
        annotated_indexes = {
            index
            for block in self._select_blocks(_METADATA)
            for index in bitcode_metadata.find_annotated_kernels(block)
        }
        return [
            symbol
            for index, symbol in defined.items()
            if index in annotated_indexes or symbol.calling_convention in KERNEL_CONVENTIONS
        ]

    def get_symbol_operands(self, index: int) -> Sequence[int]:
        """Return the operands that follow the name in the record of symbol `index`."""
        return self._symbol_records[index].operands

    def locate_symbol(self, index: int) -> tuple[BitRange, list[BitRange]]:
        """Return the bit ranges of the name length and the other fields of symbol `index`."""
        if not self._has_string_table:
            raise FormatError("cannot edit bitcode older than LLVM 5: no string table")
        _, name_length, *fields = self._cursor.locate_operands(self._symbol_bit_offsets[index])
        return name_length, fields

    def summarize_module(self) -> ModuleSummary:
        """Return the symbols, without kernel requirements: those are in the function blocks."""
        functions_first = sorted(self.symbols, key=lambda symbol: symbol.kind != "function")
        defined = tuple(
            symbol.name or "(unnamed)" for symbol in functions_first if symbol.is_defined
        )
        kernels = tuple(Kernel(symbol.name) for symbol in self.find_kernels())
        has_assembly = any(self._select_operands(_ASSEMBLY))
        return ModuleSummary(
            kernels, defined, has_assembly, "" if defined else self.compute_metadata_digest()
        )

    def compute_metadata_digest(self) -> str:
        """Hash everything except the source file name and the values derived from it.

        Unknown records and blocks are included, so modules with equal digests affect a link
        equally.
        """
        ignored = (_SOURCE_NAME, _VALUE_NAMES_OFFSET, _HASH)
        records = [
            (code, list(operands), blob and bytes(blob))
            for code, operands, blob in self._records
            if code not in ignored
        ]
        comdats = [
            record for record in self._records if record.code == _COMDAT and self._string_table
        ]
        # Besides the symbol names, this block has only file offsets.
        blocks = [block for block in self.blocks if block.id != _VALUE_NAMES]
        layout = [(block.id, len(block.body), block.inherited_abbreviations) for block in blocks]
        content = (records, self.symbols, list(map(self._read_name, comdats)), layout)
        digest = hashlib.sha256(repr(content).encode())
        for block in blocks:
            digest.update(block.body.get_view())
        return digest.hexdigest()

    def compute_code_digest(self) -> str:
        """Hash the module, except what other units of the link contribute to it.

        That is the names of struct types, and duplicates in metadata lists such as `llvm.ident`.
        Neither affects the machine code.
        """
        digest = hashlib.sha256(repr((self.symbols, self.producer)).encode())
        for record in self._records:
            if record.code in _SYMBOL_KINDS or record.code == _COMDAT:
                # Hash the text of a name, and not its offset in the string table.
                fields, partition_index = (
                    list(record.operands[2:]),
                    _PARTITION_OPERAND_INDEX.get(record.code),
                )
                if partition_index is not None and fields[
                    partition_index + 1 : partition_index + 2
                ] == [0]:
                    fields[partition_index] = 0
                digest.update(repr((record.code, self._read_name(record), fields)).encode())
            elif record.code not in (_VALUE_NAMES_OFFSET, _HASH):
                digest.update(_serialize_record(record))
        for block in (block for block in self.blocks if block.id != _VALUE_NAMES):
            digest.update(repr((block.id, block.inherited_abbreviations)).encode())
            if block.id == _TYPES:
                type_records = (
                    record
                    for record in BitstreamCursor(block).read_records()
                    if record.code != _STRUCT_NAME
                )
                digest.update(b"".join(map(_serialize_record, type_records)))
            elif block.id == _METADATA:
                digest.update(
                    b"".join(
                        map(_serialize_record, bitcode_metadata.read_deduplicated_records(block))
                    )
                )
            else:
                digest.update(hashlib.sha256(block.body.get_view()).digest())
        return digest.hexdigest()

    def has_newer_producer(self) -> bool:
        """Return True if the producer may be newer than llvmlite's LLVM."""
        return not re.match(_OLDER_PRODUCER_PATTERN, self.producer)

    def read_optimization_levels(self) -> str:
        """Return the distinct values of the `sycl-optlevel` attribute, sorted and joined."""
        groups = (
            bytes(min(operand, 255) for operand in record.operands)
            for block in self._select_blocks(ATTRIBUTE_GROUP_BLOCK)
            for record in BitstreamCursor(block).read_records()
        )
        levels = re.findall(rb"sycl-optlevel\0(\d)\0", b"".join(groups))
        return b"".join(sorted(set(levels))).decode()

    def has_thin_lto_summary(self) -> bool:
        return any(self._select_blocks(_THIN_LTO_SUMMARY))

    def read_embedded_sections(self, is_selected: Callable[[str], bool]) -> list[tuple[str, bytes]]:
        """Return the section name and initializer of each string in a section that
        `is_selected`."""
        names = dict(enumerate(self._select_strings(_SECTION_NAME), 1))
        sections = {}
        for code, operands, _ in self._symbol_records:
            if code == _VARIABLE and len(operands) > 5:
                initializer, section = operands[2], operands[5]
                if initializer and section in names and is_selected(names[section]):
                    sections[initializer - 1] = names[section]
        # Constants are numbered after the symbols.
        constants = enumerate(self._read_constants() if sections else (), len(self.symbols))
        return [
            (sections[index], decode_text(operands) + b"\0" * (code == _C_STRING))
            for index, (code, operands, _) in constants
            if index in sections and code in (_STRING, _C_STRING)
        ]

    def _find_module(self) -> tuple[BitstreamBlock, Region]:
        if not self.data.startswith(MAGIC):
            raise FormatError(f"no bitcode at offset {self.data.start}")
        module, string_table = None, self.data.get_prefix(0)
        for block in read_top_level_blocks(self.data.get_suffix(len(MAGIC), "bitcode")):
            if block.id == _IDENTIFICATION and not module:
                self._read_identification(block)
            elif block.id == _MODULE and module:
                raise FormatError("bitcode of several modules is not supported")
            elif block.id == _MODULE:
                module = block
            elif block.id == _STRINGS:
                string_table = next(
                    (
                        record.blob
                        for record in BitstreamCursor(block).read_records()
                        if record.blob
                    ),
                    string_table,
                )
        if not module:
            raise FormatError(f"corrupt bitcode at offset {self.data.start}: no module block")
        return module, string_table

    def _read_identification(self, block: BitstreamBlock) -> None:
        for code, operands, _ in BitstreamCursor(block).read_records():
            if code == _PRODUCER:
                self.producer = os.fsdecode(decode_text(operands))
            elif code == _EPOCH and any(operands):
                raise FormatError(f"bitcode of epoch {operands[0]} is not supported")

    def _select_blocks(self, block_id: int) -> Iterator[BitstreamBlock]:
        return (block for block in self.blocks if block.id == block_id)

    def _select_operands(self, code: int) -> Iterator[Sequence[int]]:
        return (record.operands for record in self._records if record.code == code)

    def _select_strings(self, code: int) -> Iterator[str]:
        return (os.fsdecode(decode_text(operands)) for operands in self._select_operands(code))

    def _read_constants(self) -> Iterator[BitstreamRecord]:
        for block in self._select_blocks(_CONSTANTS):
            yield from (
                record
                for record in BitstreamCursor(block).read_records()
                if record.code != _SET_TYPE
            )

    def _read_name(self, record: BitstreamRecord) -> str:
        offset, length = _get_leading_operands(record, 2)
        return os.fsdecode(
            bytes(self._string_table.get_slice(offset, length, "bitcode symbol name"))
        )

    def _read_legacy_names(self) -> list[str]:
        names = {
            operands[0]: os.fsdecode(decode_text(operands[_NAME_OPERAND_INDEX[code] :]))
            for block in self._select_blocks(_VALUE_NAMES)
            for code, operands, _ in BitstreamCursor(block).read_records()
            if code in _NAME_OPERAND_INDEX and operands
        }
        return [names.get(index, "") for index in range(len(self._symbol_records))]


def validate_blocks(data: Region) -> None:
    """Raise FormatError unless `data` has a module block and ends with a string table."""
    blocks = read_top_level_blocks(data.get_suffix(len(MAGIC), "bitcode"))
    block_ids = [block.id for block in blocks]
    if _MODULE not in block_ids or block_ids[-1] != _STRINGS:
        raise FormatError("bitcode does not end with the string table of a module")


def get_module_size(data: Region) -> int:
    """Return the size of the first of the bitcode files that are concatenated in `data`."""
    offset = len(MAGIC)
    while offset + _BLOCK_HEADER.size <= len(data):
        if data.get_suffix(offset, "bitcode").startswith(MAGIC):
            return offset
        (word_count,) = data.unpack(_BLOCK_HEADER, offset, "bitcode block")
        offset += len(data.get_slice(offset, _BLOCK_HEADER.size + 4 * word_count, "bitcode block"))
    return len(data)


def _serialize_record(record: BitstreamRecord) -> bytes:
    return repr((record.code, list(record.operands), record.blob and bytes(record.blob))).encode()


def _parse_symbol(name: str, record: BitstreamRecord) -> BitcodeSymbol:
    fields = _get_leading_operands(record, 3 if record.code == _OLD_ALIAS else 4)
    linkage = _LINKAGES.get(fields[-1], "unknown")
    if record.code == _FUNCTION:
        _, convention, is_prototype, _ = fields
        return BitcodeSymbol(name, "function", not is_prototype, linkage, convention)
    if record.code == _VARIABLE:
        _, _, initializer, _ = fields
        return BitcodeSymbol(name, "variable", bool(initializer), linkage)
    return BitcodeSymbol(name, _SYMBOL_KINDS[record.code], True, linkage)


def _get_leading_operands(record: BitstreamRecord, count: int) -> Sequence[int]:
    if len(record.operands) < count:
        raise FormatError(f"corrupt bitcode: symbol record has fewer than {count} operands")
    return record.operands[:count]
