"""Reads LLVM's bitstream, the container format of bitcode.

A block holds records and nested blocks. A record is a code and a list of operands, which are
bit-packed, either unabbreviated or in the layout of one of the block's abbreviations. A block
starts with its length, so skipping it takes constant time.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pruner.formats.region import FormatError, Region

_END_BLOCK, _ENTER_BLOCK, _DEFINE_ABBREVIATION, _UNABBREVIATED_RECORD, _FIRST_ABBREVIATION = range(
    5
)
_LITERAL, _FIXED, _VBR, _ARRAY, _CHAR6, _BLOB = range(6)
_BLOCK_INFO, _SET_BLOCK_ID = 0, 1
_CHAR6_ALPHABET = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._"
_MAX_FIELD_WIDTH, _MAX_VBR_WIDTH, _MAX_FIELD_COUNT = 32, 64, 256
_CHUNKS_PER_READ = 40

_Abbreviation = list[tuple[int, int]]
"""The encoding of each field, with its width or, for a literal, its value."""


class BitstreamRecord(NamedTuple):
    code: int
    operands: Sequence[int]
    blob: Region | None = None


class BitRange(NamedTuple):
    """The extent of an operand, in bits from the start of its block's body."""

    start: int
    end: int
    chunk_width: int = 0
    """The VBR chunk width, or 0 for a fixed-width operand."""


class BitstreamBlock(NamedTuple):
    id: int
    id_bit_offset: int
    """The bit offset of the id in the body of the enclosing block."""
    abbreviation_id_width: int
    body: Region
    inherited_abbreviations: Sequence[_Abbreviation] = ()


def read_top_level_blocks(data: Region) -> Iterator[BitstreamBlock]:
    """Yield the blocks of `data`, which starts after the magic and may end with padding."""
    cursor = BitstreamCursor(BitstreamBlock(-1, 0, 2, data))
    while cursor.bit_offset + 64 <= 8 * len(data) and cursor.read_fixed(2) == _ENTER_BLOCK:
        yield cursor.skip_block()


def decode_text(operands: Sequence[int]) -> bytes:
    try:
        return bytes(operands)
    except ValueError:
        raise FormatError("corrupt bitcode: string operand exceeds 255") from None


def overwrite_operand(body: memoryview, bit_range: BitRange, value: int) -> None:
    """Write `value` into `bit_range` of `body`. Readers accept high VBR chunks that are zero."""
    bit_count, bits = bit_range.end - bit_range.start, value
    if width := bit_range.chunk_width:
        continuation_bit, bits = 1 << width - 1, 0
        for shift in range(0, bit_count, width):
            value, chunk = divmod(value, continuation_bit)
            bits |= (chunk | continuation_bit if shift + width < bit_count else chunk) << shift
    else:
        value >>= bit_count
    if value:
        raise FormatError(f"cannot edit bitcode: new operand does not fit in {bit_count} bits")
    first_byte, end_byte, bit_offset = (
        bit_range.start >> 3,
        (bit_range.end + 7) >> 3,
        bit_range.start & 7,
    )
    preserved_bits = int.from_bytes(body[first_byte:end_byte], "little") & ~(
        (1 << bit_count) - 1 << bit_offset
    )
    body[first_byte:end_byte] = (preserved_bits | bits << bit_offset).to_bytes(
        end_byte - first_byte, "little"
    )


class BitstreamCursor:
    """Iterates over the records and blocks that are directly in a block."""

    def __init__(self, block: BitstreamBlock) -> None:
        self.bit_offset = 0
        """The read position, which may be set to the start of any entry."""
        self.record_bit_offset = 0
        """The start of the most recently read record."""
        self._block = block
        self._bytes = block.body.get_view()
        self._end = 8 * len(block.body)
        self._abbreviations = list(block.inherited_abbreviations)
        self._block_info: dict[int, list[_Abbreviation]] = {}

    def __iter__(self) -> Iterator[BitstreamRecord | BitstreamBlock]:
        while (abbreviation_id := self.read_fixed(self._block.abbreviation_id_width)) != _END_BLOCK:
            if abbreviation_id == _DEFINE_ABBREVIATION:
                self._abbreviations.append(self._read_abbreviation())
            elif abbreviation_id != _ENTER_BLOCK:
                self.record_bit_offset = self.bit_offset - self._block.abbreviation_id_width
                yield self._read_record(abbreviation_id)
            elif (block := self.skip_block()).id == _BLOCK_INFO:
                self._block_info = BitstreamCursor(block)._read_block_info()
            else:
                yield block
        if self._end - self.bit_offset >= 32:
            raise self._create_error("END_BLOCK before the end of the block")

    def read_records(self) -> Iterator[BitstreamRecord]:
        return (entry for entry in self if isinstance(entry, BitstreamRecord))

    def locate_operands(self, record_bit_offset: int) -> list[BitRange]:
        """Seek to `record_bit_offset`, and return the bit ranges of the operands before any
        array."""
        self.bit_offset = record_bit_offset
        abbreviation_id = self.read_fixed(self._block.abbreviation_id_width)
        if abbreviation_id == _UNABBREVIATED_RECORD:
            self._read_vbr(6)
            fields = [(_VBR, 6)] * self._read_vbr(6)
        else:
            code, *fields = self._abbreviations[abbreviation_id - _FIRST_ABBREVIATION]
            self._read_field(*code)
        bit_ranges = []
        for encoding, width in fields:
            if encoding not in (_LITERAL, _FIXED, _VBR):
                break
            start = self.bit_offset
            self._read_field(encoding, width)
            bit_ranges.append(BitRange(start, self.bit_offset, width if encoding == _VBR else 0))
        return bit_ranges

    def skip_block(self) -> BitstreamBlock:
        id_bit_offset = self.bit_offset
        block_id, abbreviation_id_width = self._read_vbr(8), self._read_vbr(4)
        if not 0 < abbreviation_id_width <= _MAX_FIELD_WIDTH:
            raise self._create_error(f"invalid abbreviation id width {abbreviation_id_width}")
        self._align_to_word()
        body = self._read_bytes(4 * self.read_fixed(32))
        inherited = self._block_info.get(block_id, ())
        return BitstreamBlock(block_id, id_bit_offset, abbreviation_id_width, body, inherited)

    def read_fixed(self, width: int) -> int:
        start, end = self.bit_offset, self.bit_offset + width
        if end > self._end:
            raise self._create_error("a record runs past the end of its block")
        self.bit_offset = end
        bits = int.from_bytes(self._bytes[start >> 3 : (end + 7) >> 3], "little")
        return bits >> (start & 7) & (1 << width) - 1

    def _read_vbr(self, width: int) -> int:
        """Read an integer in chunks of `width` bits, whose top bit marks that another follows."""
        continuation_bit = 1 << width - 1
        value = shift = 0
        while (chunk := self.read_fixed(width)) >= continuation_bit:
            value |= chunk - continuation_bit << shift
            shift += width - 1
            if shift > _MAX_VBR_WIDTH:
                raise self._create_error(f"VBR integer exceeds {_MAX_VBR_WIDTH} bits")
        return value | chunk << shift

    def read_vbr_array(self, width: int, count: int) -> list[int]:
        """Read `count` VBR integers. This is the hot path, so it reads many chunks at once."""
        continuation_bit, mask = 1 << width - 1, (1 << width) - 1
        values: list[int] = []
        value = shift = 0
        while remaining_count := count - len(values):
            chunk_count = min(remaining_count, _CHUNKS_PER_READ)
            bits = self.read_fixed(width * chunk_count)
            for _ in range(chunk_count):
                chunk = bits & mask
                bits >>= width
                if chunk < continuation_bit:
                    values.append(value | chunk << shift)
                    value = shift = 0
                else:
                    value |= chunk - continuation_bit << shift
                    shift += width - 1
            if shift > _MAX_VBR_WIDTH:
                raise self._create_error(f"VBR integer exceeds {_MAX_VBR_WIDTH} bits")
        return values

    def _read_record(self, abbreviation_id: int) -> BitstreamRecord:
        if abbreviation_id == _UNABBREVIATED_RECORD:
            code = self._read_vbr(6)
            return BitstreamRecord(code, self.read_vbr_array(6, self._read_vbr(6)))
        if abbreviation_id - _FIRST_ABBREVIATION >= len(self._abbreviations):
            raise self._create_error(f"unknown abbreviation id {abbreviation_id}")
        code_field, *operand_fields = self._abbreviations[abbreviation_id - _FIRST_ABBREVIATION]
        code = self._read_field(*code_field)
        operands: list[int] = []
        for encoding, width in operand_fields:
            if encoding == _BLOB:
                size = self._read_vbr(6)
                self._align_to_word()
                blob = self._read_bytes(size)
                self._align_to_word()
                return BitstreamRecord(code, operands, blob)
            if encoding == _ARRAY:
                elements = self._read_array(*operand_fields[-1])
                return BitstreamRecord(code, [*operands, *elements] if operands else elements)
            operands.append(self._read_field(encoding, width))
        return BitstreamRecord(code, operands)

    def _read_field(self, encoding: int, width: int) -> int:
        if encoding == _LITERAL:
            return width
        if encoding == _FIXED:
            return self.read_fixed(width)
        if encoding == _VBR:
            return self._read_vbr(width)
        if encoding == _CHAR6:
            return _CHAR6_ALPHABET[self.read_fixed(6)]
        raise self._create_error(f"invalid field encoding {encoding}")

    def _read_array(self, encoding: int, width: int) -> Sequence[int]:
        count = self._read_vbr(6)
        if count > self._end - self.bit_offset or (count and encoding == _LITERAL):
            raise self._create_error(f"invalid array length {count}")
        if (encoding, width) == (_FIXED, 8):
            return self.read_fixed(8 * count).to_bytes(count, "little")
        if encoding == _VBR:
            return self.read_vbr_array(width, count)
        return [self._read_field(encoding, width) for _ in range(count)]

    def _read_abbreviation(self) -> _Abbreviation:
        count = self._read_vbr(5)
        if not 0 < count <= _MAX_FIELD_COUNT:
            raise self._create_error(f"invalid abbreviation field count {count}")
        fields = []
        for _ in range(count):
            if self.read_fixed(1):
                fields.append((_LITERAL, self._read_vbr(8)))
            elif (encoding := self.read_fixed(3)) not in (_FIXED, _VBR):
                fields.append((encoding, 0))
            elif (width := self._read_vbr(5)) > _MAX_FIELD_WIDTH:
                raise self._create_error(f"invalid field width {width}")
            else:
                fields.append((encoding, width) if width else (_LITERAL, 0))
        return fields

    def _read_block_info(self) -> dict[int, list[_Abbreviation]]:
        """Return, by block id, the abbreviations that the BLOCKINFO block defines."""
        abbreviations_by_block: dict[int, list[_Abbreviation]] = {}
        for record in self.read_records():
            if record.code == _SET_BLOCK_ID and record.operands:
                self._abbreviations = abbreviations_by_block.setdefault(record.operands[0], [])
        return abbreviations_by_block

    def _align_to_word(self) -> None:
        self.bit_offset += -self.bit_offset % 32

    def _read_bytes(self, size: int) -> Region:
        data = self._block.body.get_slice(self.bit_offset // 8, size, "bitcode block")
        self.bit_offset += 8 * size
        return data

    def _create_error(self, cause: str) -> FormatError:
        offset = self._block.body.start + self.bit_offset // 8
        return FormatError(f"corrupt bitcode at offset {offset}: {cause}")
