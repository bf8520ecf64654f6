"""Describes, builds, stores and loads a precompiled header (PCH)."""

import json
import os
import signal
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from pruner.cache import entry
from pruner.sycl.compile import cc1, pch_state, prefixes
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.context import CompileContext
from pruner.sycl.compile.pass_runner import preprocess_source, run_pass
from pruner.sycl.compile.pch_state import PreprocessorState
from pruner.sycl.compile.prefixes import Prefix, TokenSerializer
from pruner.sycl.compile.preprocessed import Segment
from pruner.util.files import read_file


class PchSpec(NamedTuple):
    """What one kind of pass adds to a PCH, and what it allows in one."""

    is_allowed: Callable[[Segment], bool]
    prologue: bytes
    epilogue: bytes = b""
    build_options: Sequence[str] = ()


class PchRecord(NamedTuple):
    """The metadata of a PCH. It is complete but for `diagnostics` before the PCH is built."""

    key: str
    header: str
    """The text of the file that is precompiled."""
    input_paths: Sequence[str]
    input_digest: str
    state: PreprocessorState
    diagnostics: str = ""
    """The warnings of the build, which a pass that uses the PCH does not print."""


class Pch(NamedTuple):
    prefix: Prefix
    record: PchRecord
    header_path: str
    path: str = ""
    is_tested: bool = False


class PrefixRejectedError(Exception):
    """The prefix cannot be precompiled. The message says why."""


def load_pch(context: CompileContext, prefix: Prefix, key: str) -> Pch | None:
    """Return the stored PCH `key`, unless it was evicted or one of its inputs has changed."""
    stored = context.cache.get_metadata(_compute_record_key(key))
    if not stored or not (path := context.cache.get_file(key)):
        return None
    record = PchRecord(*json.loads(stored))
    if context.file_digests.compute_digest(record.input_paths) != record.input_digest:
        return None
    record = record._replace(state=PreprocessorState(*record.state))
    header_path = context.store_constant_file(os.fsencode(record.header))
    context.store_constant_file(b"")  # clang opens the PCH's main file, which may be evicted.
    return Pch(prefix, record, header_path, path, is_tested=True)


def store_pch(context: CompileContext, pch: Pch) -> str | None:
    """Copy `pch` into the cache, and return its path there."""
    record = pch.record
    context.cache.put_metadata(_compute_record_key(record.key), json.dumps(record).encode())
    return context.cache.put_file(record.key, read_file(pch.path))


async def describe_pch(
    context: CompileContext, argv: Argv, options_key: str, prefix: Prefix, spec: PchSpec
) -> Pch | None:
    """Return the unbuilt PCH of `prefix` for the pass `argv`, or None if the preprocessor fails."""
    if not (source := await preprocess_source(context, argv, ["-dD", "-dI"])):
        return None
    includes = prefixes.format_prefix_header(source.unit, prefix, context.workspace.root)
    header_path = context.store_constant_file(header := spec.prologue + includes + spec.epilogue)
    argv = _format_header_command(
        argv, header_path, context.workspace.create_file(b"__COUNTER__\n", ".cpp")
    )
    macro_dump = context.loop.create_task(
        run_pass(context, cc1.set_action(argv, "-E", "-dM"), "preprocess")
    )
    output, macros = await preprocess_source(context, argv, ["-dD"]), await macro_dump
    if not output or not macros.is_success:
        return None
    unit = output.unit
    start = next(index for index, each in enumerate(unit.segments) if each.path == header_path)
    end = unit.find_file_end(start)
    included = [each for each in unit.segments[start:end] if each.path != header_path]
    if xxh3_128_hexdigest(TokenSerializer().serialize_segments(included)) != prefix.digest:
        raise PrefixRejectedError("its headers give other tokens outside the source")
    paths = list(dict.fromkeys(each.path for each in included if each.depth_change > 0))
    input_digest = context.file_digests.compute_digest(paths)
    files = {path: read_file(path) for path in paths}
    # A PCH does not store the stack of `#pragma push_macro`, and `-E` does not print it.
    if sum(text.count(b"push_macro") - text.count(b"pop_macro") for text in files.values()):
        raise PrefixRejectedError("it has an unmatched push_macro")
    counter = int(b"".join(each.tokens for each in unit.segments[end:]))
    directives = unit.get_text(start, end)
    state = pch_state.create_state(directives, macros.code, counter, files, output.diagnostics)
    key = entry.compute_key(
        "PCH", options_key, header_path, xxh3_128_hexdigest(directives), input_digest
    )
    return Pch(prefix, PchRecord(key, os.fsdecode(header), paths, input_digest, state), header_path)


async def build_pch(context: CompileContext, argv: Argv, pch: Pch, spec: PchSpec) -> Pch | None:
    """Compile `pch` for the pass `argv` into the workspace. Return None if clang was killed."""
    path = context.workspace.allocate_path(".pch")
    argv = _format_header_command(argv, pch.header_path, context.store_constant_file(b""))
    argv = cc1.set_action(argv, "-emit-pch", "-fno-pch-timestamp", "-o", path, *spec.build_options)
    process = await context.start_job(argv, "build PCH").result
    if process.exit_status == -signal.SIGKILL:
        return None
    if process.exit_status or process.output.stdout:
        raise PrefixRejectedError("its headers do not compile")
    return pch._replace(record=pch.record._replace(diagnostics=process.output.stderr), path=path)


def _format_header_command(argv: Argv, header_path: str, source: str) -> list[str]:
    argv = cc1.set_source(cc1.get_shared_options(argv), source)
    return cc1.add_options(argv, "-include", header_path)


def _compute_record_key(key: str) -> str:
    return entry.compute_key("PCH record", key)
