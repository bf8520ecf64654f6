"""Selects, validates and tests the precompiled header (PCH) for one pass of one source.

A PCH is used only if the parser then sees stock's tokens. The preprocessor runs on the source as
stock, which gives the prefix that the PCH must equal. It runs again from the PCH's state, and must
give the rest of those tokens. So a changed flag, a shadowing header and a new result of
`__has_include` each take effect. A new PCH is stored only after it has reproduced stock's output
for the source that built it.
"""

import os
import re
import signal
from collections.abc import Awaitable, Callable

from pruner.cache import entry, statistics
from pruner.sycl.compile import cc1, pch_state, pch_usage, prefixes
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.context import CompileContext
from pruner.sycl.compile.pass_runner import PassResult, Preprocessed, preprocess_source
from pruner.sycl.compile.pch import (
    Pch,
    PchSpec,
    PrefixRejectedError,
    build_pch,
    describe_pch,
    load_pch,
    store_pch,
)
from pruner.sycl.compile.pch_diagnostics import are_diagnostics_equivalent, restore_diagnostics
from pruner.sycl.compile.pch_usage import Usage, UsageTable
from pruner.sycl.compile.prefixes import Prefix
from pruner.sycl.compile.preprocessed import Segment

_MAX_LOOKUP_COUNT = 3
_PCH_BYTES_PER_SOURCE_BYTE = 10
_MAX_CACHE_SHARE = 0.25
# A PCH does not store the candidates for -Wunused-private-field.
_UNUSED_FIELD_WARNINGS = {"-Wall", "-Wmost", "-Wunused", "-Weverything"}
_PRIVATE_FIELDS = re.compile(rb"\bprivate\b|\bclass\b[^;>]*\{")

type PassFunction = Callable[[Pch | None], Awaitable[PassResult]]


class PchSelector:
    def __init__(
        self, context: CompileContext, argv: Argv, source: Preprocessed, spec: PchSpec
    ) -> None:
        """`source` is the output of the preprocessor for the pass `argv`."""
        self.usable_path = ""
        """The PCH that `run_pass` has used or stored."""
        self._context = context
        self._argv = cc1.remove_depfile_options(argv)
        self._source = source
        self._spec = spec
        # A PCH names files in the cache, and its stored warnings have the colors of its build.
        options = context.add_color_option(cc1.get_shared_options(argv))
        options.append(os.path.abspath(context.settings.cache_dir))
        self._options_key = context.compute_pass_key("PCH options", options)
        self._usage = UsageTable(context.cache, self._options_key)
        self._reports_unused_fields = any(
            arg in _UNUSED_FIELD_WARNINGS or re.match("-W(error=)?unused-private", arg)
            for arg in argv
        )
        self._prefixes = list(prefixes.find_prefixes(source.unit, self._is_allowed))

    async def select_pch(self) -> Pch | None:
        """Return the PCH of the longest prefix that has one, or a new one if that pays."""
        usages = {prefix: self._usage.load_usage(prefix) for prefix in self._prefixes}
        candidates = [prefix for prefix, usage in usages.items() if not usage.is_rejected]
        if not candidates:
            self._context.record_slow_path("pch-rejected" if usages else "no-prefix")
            return None
        pch = None
        for prefix in [p for p in reversed(candidates) if usages[p].pch_key][:_MAX_LOOKUP_COUNT]:
            if pch := await self._look_up_pch(prefix, usages[prefix].pch_key):
                break
        size = pch.prefix.size if pch else 0
        misses = [(p, self._usage.count_miss(p)) for p in candidates if p.size > size]
        is_variant = self._context.is_first_compile and self._usage.has_pch()
        unit_size = self._source.unit.count_token_bytes()
        if longer_prefix := pch_usage.choose_prefix(misses, size, unit_size, is_variant):
            try:
                pch = await self._build_pch(longer_prefix) or pch
            except PrefixRejectedError as error:
                self._reject_prefix(longer_prefix, str(error))
            if not pch or pch.is_tested:
                self._context.engine.coordinator.unlock_action(self._options_key)
            return pch
        if not pch:
            self._context.record_slow_path("prefix-not-shared")
        return pch

    async def run_pass(self, pch: Pch, run: PassFunction) -> PassResult:
        """Return the result of `run` with `pch`, or without it if that result is in doubt."""
        if not pch.is_tested:
            if (expected := await run(None)).is_success:
                await self._test_pch(pch, expected, self._restore_result(pch, await run(pch)))
            self._context.engine.coordinator.unlock_action(self._options_key)
            return expected
        cache = self._context.cache
        failure_key = entry.compute_key("PCH failure", pch.record.key, self._context.source_key)
        if not cache.get_metadata(failure_key) and (result := await run(pch)).is_success:
            self._context.record_fast_path(statistics.PCH_USES)
            self.usable_path = pch.path
            return self._restore_result(pch, result)
        if (expected := await run(None)).is_success:
            cache.put_metadata(failure_key, b"error")
            self._context.record_slow_path("pch-diagnostics")
        return expected

    def _restore_result(self, pch: Pch, result: PassResult) -> PassResult:
        """Give the `result` of a pass with `pch` the warnings and the depfile of stock's pass."""
        output = result.process.output
        stderr = restore_diagnostics(
            pch.record.diagnostics, output.stderr, pch.header_path, self._source.unit
        )
        process = result.process._replace(output=output._replace(stderr=stderr))
        return result._replace(process=process, depfile=self._source.depfile)

    def _is_allowed(self, segment: Segment) -> bool:
        may_warn = self._reports_unused_fields and not segment.is_system
        if may_warn and _PRIVATE_FIELDS.search(segment.tokens):
            return False
        return self._spec.is_allowed(segment)

    async def _look_up_pch(self, prefix: Prefix, key: str) -> Pch | None:
        if not (pch := load_pch(self._context, prefix, key)):
            self._usage.store_usage(prefix, Usage())
            return None
        if not await self._validate_pch(pch):
            self._context.record_slow_path("prefix-mismatch")
            return None
        return pch

    async def _validate_pch(self, pch: Pch) -> bool:
        """Return True if the source has stock's tokens and preprocessor warnings after `pch`."""
        state, source = pch.record.state, self._source
        argv = state.add_to_command(self._context, self._argv)
        if not (output := await preprocess_source(self._context, argv, name="validate PCH")):
            return False
        diagnostics = restore_diagnostics(
            state.diagnostics, output.diagnostics, pch.header_path, source.unit
        )
        remainder = source.unit.segments[pch.prefix.end :]
        return pch_state.are_remainders_equivalent(
            remainder, output.unit.segments
        ) and are_diagnostics_equivalent(diagnostics, source.diagnostics)

    async def _build_pch(self, prefix: Prefix) -> Pch | None:
        context, max_size = self._context, self._context.settings.cache_size * _MAX_CACHE_SHARE
        if prefix.size * _PCH_BYTES_PER_SOURCE_BYTE > max_size:
            context.record_slow_path("cache-too-small")
            return None
        # One build at a time for these options, since the next compile may choose another prefix.
        if not context.engine.try_lock(self._options_key):
            context.record_slow_path("pch-being-built")
            return None
        pch = await describe_pch(context, self._argv, self._options_key, prefix, self._spec)
        if not pch:
            return None
        if not await self._validate_pch(pch):
            raise PrefixRejectedError("including it first changes the tokens of the source")
        if stored := load_pch(context, prefix, pch.record.key):
            self._usage.store_usage(prefix, Usage(pch_key=pch.record.key))
            return stored
        return await build_pch(context, self._argv, pch, self._spec)

    async def _test_pch(self, pch: Pch, expected: PassResult, actual: PassResult) -> None:
        """Store `pch` if it gave the `expected` result, and otherwise reject its prefix."""
        from pruner.sycl.compile.equivalence import find_difference

        context = self._context
        difference = await find_difference(context, self._argv, expected, actual)
        if not are_diagnostics_equivalent(expected.diagnostics, actual.diagnostics):
            difference = "list of diagnostics"
        if (
            actual.process.exit_status == -signal.SIGKILL
            or not context.file_digests.are_files_unchanged()
        ):
            return
        if difference:
            self._reject_prefix(pch.prefix, f"the {difference} differs from stock's")
        elif path := store_pch(context, pch):
            self.usable_path = path
            self._usage.store_usage(pch.prefix, Usage(pch_key=pch.record.key))
            context.record_fast_path(statistics.PCH_BUILDS)

    def _reject_prefix(self, prefix: Prefix, detail: str) -> None:
        """Reject the similar prefixes too, so that one bad header cannot cause many builds."""
        self._context.record_slow_path("pch-rejected", detail)
        for other in self._prefixes:
            is_suspect = (
                other.has_project_tokens == prefix.has_project_tokens or other.size > prefix.size
            )
            if is_suspect and not self._usage.load_usage(other).pch_key:
                self._usage.store_usage(other, Usage(is_rejected=True))
