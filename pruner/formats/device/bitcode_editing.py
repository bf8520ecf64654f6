"""Edits the symbols of a bitcode module in place.

Only operands of the symbol records are overwritten, each at its original width. No offset changes,
so this works on the bitcode of any release, and its cost does not depend on the function bodies.
"""

import re
from collections.abc import Container

from pruner.formats.device.bitcode import BitcodeModule, BitcodeSymbol
from pruner.formats.device.bitstream import BitRange, overwrite_operand

# Indexes of the fields of a function, and of a variable.
_CONVENTION, _LINKAGE, _FUNCTION_ATTRIBUTES, _COMDAT = 1, 3, 4, 12
_VARIABLE_ATTRIBUTES = 12
_INTERNAL = 3
_INTERNAL_FUNCTION_FIELDS = {
    _CONVENTION: 0,
    _LINKAGE: _INTERNAL,
    _FUNCTION_ATTRIBUTES: 0,
    _COMDAT: 0,
}
_NUMERIC_SUFFIX = re.compile(r"(?<=.)(\.\d+)+$")
_DOTLESS_NUMERIC_SUFFIX = re.compile(r"(?<=.)[.\d]*\d$")


def internalize_kernels(module: BitcodeModule, names: Container[str]) -> bytes:
    """Return `module` with the kernels in `names` made internal, so that the next tool drops them.

    Their attributes are cleared too, since `sycl-module-id` alone makes a function an entry point.
    """
    changes = []
    for symbol_index, symbol in enumerate(module.symbols):
        if symbol.kind == "function" and symbol.is_defined and symbol.name in names:
            _, fields = module.locate_symbol(symbol_index)
            changes += [
                (fields[index], value) for index, value in _INTERNAL_FUNCTION_FIELDS.items()
            ]
    return _apply_changes(module, changes)


def strip_local_symbol_suffixes(module: BitcodeModule, entry_names: Container[str]) -> bytes:
    """Return `module` without suffixes such as in `.str.174`, which `llvm-link` numbers per link.

    LLVM renumbers equal names when it reads them, counting in this module only. A name is kept if
    it could then collide with a symbol that is looked up externally, as those in `entry_names` are.
    """
    stems = [_find_stem(symbol, module.triple) for symbol in module.symbols]
    reserved_stems = {
        stems[symbol_index]
        for symbol_index, symbol in enumerate(module.symbols)
        if symbol.linkage not in ("private", "internal")
        or symbol.name in entry_names
        or _is_variable_with_attributes(module, symbol_index)
    }
    changes = [
        (module.locate_symbol(symbol_index)[0], len(stem.encode(errors="surrogateescape")))
        for symbol_index, (symbol, stem) in enumerate(zip(module.symbols, stems, strict=True))
        if stem != symbol.name and stem not in reserved_stems
    ]
    return _apply_changes(module, changes)


def count_variables_with_attributes(module: BitcodeModule) -> int:
    """Count the variables that are defined with attributes, as every `device_global` is."""
    return sum(
        _is_variable_with_attributes(module, symbol_index)
        for symbol_index in range(len(module.symbols))
    )


def _find_stem(symbol: BitcodeSymbol, triple: str) -> str:
    # PTX allows no dot in a name. The digits of a C function's name may matter, as in `exp2`.
    has_no_dot = triple.startswith("nvptx") and (
        symbol.kind == "variable" or symbol.name[:2] == "_Z"
    )
    return (_DOTLESS_NUMERIC_SUFFIX if has_no_dot else _NUMERIC_SUFFIX).sub("", symbol.name)


def _is_variable_with_attributes(module: BitcodeModule, symbol_index: int) -> bool:
    symbol = module.symbols[symbol_index]
    attributes = module.get_symbol_operands(symbol_index)[
        _VARIABLE_ATTRIBUTES : _VARIABLE_ATTRIBUTES + 1
    ]
    return symbol.kind == "variable" and symbol.is_defined and any(attributes)


def _apply_changes(module: BitcodeModule, changes: list[tuple[BitRange, int]]) -> bytes:
    content = bytearray(module.data.get_view())
    body = memoryview(content)[module.module_block.body.start - module.data.start :]
    for bit_range, value in changes:
        overwrite_operand(body, bit_range, value)
    return bytes(content)
