"""Determines which archive members the linker extracts.

The trial link runs with `-t -t`, for which GNU ld, gold and lld list each extracted member. mold
rejects the option, and its `--trace` also lists the members that it does not extract.

The list cannot distinguish members with the same name, so for those the linker also traces a
symbol that only one of them defines.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pruner.engine.context import Context
from pruner.errors import FallbackError
from pruner.formats.host import elf, elf_tables
from pruner.formats.region import map_file
from pruner.invocation.response_files import expand_response_files
from pruner.payloads import units
from pruner.sycl.nodes import MemberId
from pruner.toolchain import linker_arguments, linker_trace


class _TraceKey(NamedTuple):
    """The data that identifies a member in the linker's trace."""

    names: set[tuple[str, str]]
    """The (real path, member name) pairs under which a linker may list it."""
    symbol: str | None
    """A symbol that distinguishes it: None if its name is unique, and empty if there is none."""
    same_name_count: int


async def find_extracted_members(
    argv: list[str], candidates: Collection[MemberId], context: Context
) -> set[MemberId]:
    """Return the `candidates` that the link `argv` extracts, without writing its outputs."""
    trace_keys = {
        member: trace_key
        for path in {member.archive for member in candidates}
        for member, trace_key in _read_trace_keys(path, candidates)
    }
    trace_options = [f"--trace-symbol={key.symbol}" for key in trace_keys.values() if key.symbol]
    args = linker_arguments.remove_output_options(expand_response_files(argv[1:]))
    command = [
        argv[0],
        *args,
        "-t",
        "-t",
        *trace_options,
        "-o",
        context.workspace.allocate_path(".out"),
    ]
    result = await context.start_process(command, {"LC_ALL": "C"}).result_future
    if result.exit_status:
        raise FallbackError(
            "driver-refused", f"{argv[0]} -t failed with exit status {result.exit_status}"
        )
    trace_counts = Counter(
        name for line in result.output.stdout.splitlines() for name in _parse_member_name(line)
    )
    definitions = re.findall(r"^(.*): definition of (.*)", "".join(result.output), re.M)
    defined = {
        (name, symbol)
        for location, symbol in definitions
        for name in (
            *_parse_member_name(location),
            *_parse_member_name(location.partition(": ")[2]),
        )
    }

    def is_extracted(member: MemberId) -> bool:
        names, symbol, same_name_count = trace_keys[member]
        trace_count = max(trace_counts[name] for name in names)
        if trace_count == 0 or trace_count >= same_name_count or symbol is None:
            return trace_count > 0
        if not symbol:
            message = f"{member.archive}: cannot determine which duplicate-named members are linked"
            raise FallbackError("unreadable-input", message)
        return any((name, symbol) in defined for name in names)

    return set(filter(is_extracted, candidates))


def _read_trace_keys(
    path: str, candidates: Collection[MemberId]
) -> Iterator[tuple[MemberId, _TraceKey]]:
    members = list(units.resolve_archive_members(path, map_file(path)))
    indices_by_name: dict[str, list[int]] = {}
    for index, member in enumerate(members):
        indices_by_name.setdefault(os.path.basename(member.name[len(path) + 1 : -1]), []).append(
            index
        )
    for name, indices in indices_by_name.items():
        candidate_indices = [index for index in indices if MemberId(path, index) in candidates]
        has_duplicate_name = candidate_indices and len(indices) > 1
        symbols = {
            index: _read_global_symbols(members[index]) for index in indices if has_duplicate_name
        }
        counts = Counter(symbol for defined in symbols.values() for symbol in defined)
        for index in candidate_indices:
            names = {(os.path.realpath(file), name) for file in (path, members[index].file)}
            unique_symbols = [symbol for symbol in symbols.get(index, ()) if counts[symbol] == 1]
            symbol = min(unique_symbols, default="") if has_duplicate_name else None
            yield MemberId(path, index), _TraceKey(names, symbol, len(indices))


def _read_global_symbols(member: units.ResolvedMember) -> set[str]:
    if not member.data.startswith(elf.MAGIC_ELF64_LSB):
        return set()
    symbols = elf_tables.read_symbols(elf.ElfFile(member.data), elf.SHT_SYMTAB)
    return {symbol.name for symbol in symbols if symbol.is_defined and not symbol.is_local}


def _parse_member_name(line: str) -> Iterator[tuple[str, str]]:
    """Yield the real path and the member name of the input that `line` names, if any."""
    if traced_input := linker_trace.parse_input_name(line):
        yield (
            os.path.realpath(traced_input.path),
            os.path.basename(traced_input.member or traced_input.path),
        )
