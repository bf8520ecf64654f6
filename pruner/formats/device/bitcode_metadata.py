"""Reads the named metadata lists of a bitcode module, and the kernels that they refer to.

Metadata ids are assigned first to the strings, which share one record, and then to each further
record. A large block, as with debug information, has an index of the offsets of those records.
"""

from collections.abc import Callable, Iterator
from itertools import accumulate

from pruner.formats.device.bitstream import (
    BitstreamBlock,
    BitstreamCursor,
    BitstreamRecord,
    decode_text,
)
from pruner.formats.region import FormatError

_OLD_STRING, _VALUE, _NAME, _NAMED_NODE, _STRINGS, _INDEX_OFFSET, _INDEX = 1, 2, 4, 10, 35, 38, 39
_KIND, _ATTACHMENT = 6, 36


def find_annotated_kernels(block: BitstreamBlock) -> Iterator[int]:
    """Yield the index of each symbol that `nvvm.annotations` in `block` marks as a kernel."""
    try:
        annotations, get_record = _read_annotations(block)
        for annotation in annotations:
            # A node lists a symbol and then pairs of a key and a value. Zero means null.
            symbol_id, *pairs = get_record(annotation).operands or [0]
            keys = (get_record(key - 1) for key in pairs[::2] if key)
            is_kernel = any(key == BitstreamRecord(_OLD_STRING, b"kernel") for key in keys)
            if symbol_id and is_kernel and (value := get_record(symbol_id - 1)).code == _VALUE:
                yield value.operands[1]
    except IndexError, StopIteration, ValueError:
        raise FormatError(f"corrupt bitcode metadata at offset {block.body.start}") from None


def read_deduplicated_records(block: BitstreamBlock) -> Iterator[BitstreamRecord]:
    """Yield the records of `block`, without its index and without duplicates in named lists."""
    for record in BitstreamCursor(block).read_records():
        if record.code == _NAMED_NODE:
            yield record._replace(operands=list(dict.fromkeys(record.operands)))
        elif record.code not in (_INDEX_OFFSET, _INDEX):
            yield record


def _read_annotations(block: BitstreamBlock) -> tuple[list[int], Callable[[int], BitstreamRecord]]:
    """Return the ids in `nvvm.annotations`, and a function that returns the record of an id."""
    cursor = BitstreamCursor(block)
    records: list[BitstreamRecord | int] = []
    """By id: the record, or its bit offset if it has not been read."""
    annotations: list[int] = []
    name, index_base = b"", 0
    for record in cursor.read_records():
        if record.code == _STRINGS:
            records += _split_strings(record)
        elif record.code == _OLD_STRING:
            records.append(BitstreamRecord(_OLD_STRING, decode_text(record.operands)))
        elif record.code == _INDEX_OFFSET:
            low, high = record.operands
            index_base = cursor.bit_offset
            cursor.bit_offset += low | high << 32
        elif record.code == _INDEX:
            records += (index_base + offset for offset in accumulate(record.operands))
        elif record.code == _NAME:
            name = decode_text(record.operands)
        elif record.code == _NAMED_NODE:
            annotations += record.operands if name == b"nvvm.annotations" else ()
        elif record.code not in (_KIND, _ATTACHMENT):
            records.append(record)

    def get_record(metadata_id: int) -> BitstreamRecord:
        entry = records[metadata_id]
        if isinstance(entry, int):
            cursor.bit_offset = entry
            entry = records[metadata_id] = next(cursor.read_records())
        return entry

    return annotations, get_record


def _split_strings(record: BitstreamRecord) -> Iterator[BitstreamRecord]:
    """Yield a record for each string in the blob of `record`: all lengths, then the characters."""
    count, start = record.operands
    if record.blob is None:
        raise ValueError
    characters = bytes(record.blob)
    for length in BitstreamCursor(BitstreamBlock(-1, 0, 0, record.blob)).read_vbr_array(6, count):
        yield BitstreamRecord(_OLD_STRING, characters[start : start + length])
        start += length
