"""Show each unit's verdict and the jobs that pruner plans for a link, and link nothing.

For a SYCL compile, run its passes on temporary files, and show which techniques apply."""

import argparse
import os
import re
import shlex
import sys
from collections import Counter
from typing import TYPE_CHECKING

from pruner import config
from pruner.cache.storage import Cache
from pruner.clang_offload import explain as offload_explain
from pruner.cli.console import print_error
from pruner.cli.parser import add_all_option, add_format_option, report_missing_program
from pruner.cli.render import compiles, text
from pruner.cli.reporter import TerminalReporter, convert_to_fallback
from pruner.cli.serializers.explain import Explanation, serialize_explanation
from pruner.engine.context import Reporter, open_context
from pruner.errors import DriverRejectedError, FallbackError, PassThroughError
from pruner.invocation import classification, compiler_wrapper
from pruner.sycl.compile.explain import CompileExplanation, explain_compile
from pruner.sycl.link.explain import Command, LinkExplanation, UnitExplanation, explain_link
from pruner.util.kernel_names import format_kernel_label, format_kernel_list
from pruner.util.text_format import demangle_symbol, format_count, format_list

if TYPE_CHECKING:
    from pruner.sycl.kernel_gc.report import LeanExplanation

EXAMPLE = "pruner explain icpx -fsycl -fno-sycl-rdc main.o kernels.o -o app"
_NO_DEVICE_LINK = "it holds no device link"
_MAX_COMMAND_LENGTH = 200
_MAX_ROWS, _MAX_PIPELINES = 8, 3
_DIRECTORY_PREFIX = re.compile(r"(?:^|(?<==))/.*/(?=.)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_format_option(parser)
    add_all_option(parser, "show every unit, and whole commands")
    parser.add_argument("compiler", metavar="COMPILER")
    parser.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER)


def run_command(options: argparse.Namespace) -> int:
    argv = [options.compiler, *options.arguments]
    # A command that is copied from a build log already starts with pruner.
    if os.path.basename(argv[0]) == "pruner" and argv[1:]:
        del argv[0]
    if os.path.isfile(argv[0]) and not argv[1:]:
        print_error(f"error: explain takes a compiler command; to inspect {argv[0]}, use audit")
        return 2
    if classification.resolve_program(argv[0]) is None:
        return report_missing_program(argv[0], FileNotFoundError())
    if (
        classification.classify_command(classification.Invocation(argv))
        == classification.COMPILER_WRAPPER
        and not config.load_settings()[0].disable
    ):
        argv = compiler_wrapper.query_wrapped_command(argv) or argv
    try:
        explanation = _explain_command(argv)
    except DriverRejectedError as error:
        print_error(f"error: the driver rejected the command: {error}")
        return 1
    if isinstance(explanation, CompileExplanation) and explanation.errors:
        sys.stderr.write(explanation.errors)
        print_error(f"error: cannot explain {explanation.record.source}: it does not compile")
        return 1
    if options.format == "json":
        text.print_json(serialize_explanation(explanation))
    elif isinstance(explanation, CompileExplanation):
        compiles.print_explanation(explanation.output, explanation.record)
    elif isinstance(explanation, LinkExplanation):
        _print_plan(explanation, options.all)
    elif isinstance(explanation, offload_explain.OffloadLinkExplanation):
        _print_device_links(explanation, options.all)
    else:
        verb = (
            "link as stock"
            if isinstance(explanation, FallbackError)
            else "pass the command through"
        )
        text.print_line(f"pruner would {verb}: {explanation}")
    return 0


def _explain_command(argv: list[str]) -> Explanation:
    settings, _ = config.load_settings()
    invocation = classification.Invocation(argv)
    kind = classification.classify_command(invocation)
    if settings.disable:
        return "it is disabled"
    if kind == classification.SYCL_COMPILE:
        return _explain_compile(invocation, settings)
    if kind == classification.CACHED_COMPILE:
        return "a compiler cache runs this compile; explain it without that launcher"
    if kind not in (classification.SYCL_LINK, classification.CLANG_OFFLOAD_LINK):
        return _NO_DEVICE_LINK
    is_sycl = kind == classification.SYCL_LINK
    try:
        with open_context(settings, Cache(settings, read_only=True), TerminalReporter()) as context:
            return (explain_link if is_sycl else offload_explain.explain_link)(invocation, context)
    except PassThroughError:
        return "it links no object or library" if is_sycl else _NO_DEVICE_LINK
    except DriverRejectedError:
        raise
    except Exception as error:
        return convert_to_fallback(error, settings.debug)


def _explain_compile(
    invocation: classification.Invocation, settings: config.Settings
) -> Explanation:
    """Explain a SYCL compile. One that pruner does not handle is a pass-through, not a fallback."""
    settings = settings._replace(shared="", fast_compile=bool(settings.fast_compile))
    try:
        with open_context(settings, Cache(settings, read_only=True), Reporter()) as context:
            return explain_compile(invocation, context)
    except PassThroughError:
        return "multiple-sources: the command has more than one source"
    except DriverRejectedError:
        raise
    except Exception as error:
        return str(convert_to_fallback(error, settings.debug))


def _print_plan(link: LinkExplanation, show_all: bool) -> None:
    units = link.units
    text.print_line(f"{link.output}: {link.pruned_count:,} of {len(units):,} units pruned", "bold")
    for target in dict.fromkeys(unit.target for unit in units):
        text.print_heading(f"Units for {target}")
        _print_units([unit for unit in units if unit.target == target], show_all)
    if link.missing_kernels:
        text.print_heading("Kernels with no image")
    for unit, kernels, target, cause, if_selected in link.missing_kernels:
        condition = ", if it is linked" if if_selected else ""
        text.print_line(f"  {unit}{condition}, for {target}: {format_kernel_list(kernels)} {cause}")
    if link.lean:
        _print_dead_kernels(link.lean, show_all)
    # Cache misses come first, because they determine the link's duration.
    pipelines = sorted(link.pipelines, key=lambda pipeline: pipeline.cache_status == "hit")
    shown = pipelines if show_all else pipelines[:_MAX_PIPELINES]
    sections = [
        ("First steps", link.first_commands),
        ("Device libraries, once", link.library_commands),
        *(
            (f"{name} for {target} ({status})", commands)
            for name, target, status, commands in shown
        ),
        ("Embedding the images", link.wrapper_commands),
        ("Last steps", link.last_commands),
    ]
    for title, commands in sections:
        if commands:
            text.print_heading(title)
            _print_commands(commands, show_all)
    if omitted := pipelines[len(shown) :]:
        hit_count = sum(pipeline.cache_status == "hit" for pipeline in omitted)
        text.print_heading(
            f"{format_count(len(omitted), 'more unit')} with jobs, {hit_count:,} of them cached"
        )
        text.print_line("  --all shows them")


def _print_dead_kernels(lean: LeanExplanation, show_all: bool) -> None:
    dead, objects = lean.dead_kernels, lean.objects_without_sections
    if lean.keep_all_reason:
        text.print_heading(f"Lean link: every kernel is kept, because {lean.keep_all_reason}")
        return
    text.print_heading(
        f"Lean link: {len(dead):,} of {format_count(lean.kernel_count, 'kernel')} dead"
    )
    rows = Counter(map(demangle_symbol if show_all else format_kernel_label, dead)).most_common()
    shown = rows if show_all else rows[:_MAX_ROWS]
    text.print_table(((count, name) for name, count in shown), right_aligned=[0])
    text.print_omitted_count(len(rows) - len(shown), "row")
    for reason in lean.keep_reasons:
        text.print_line(f"  Kernels may be kept because {reason}")
    if objects:
        flags = "-ffunction-sections -fdata-sections"
        text.print_line(
            f"  More may be found if these are compiled with {flags}: {format_list(objects, str)}"
        )


def _print_units(units: list[UnitExplanation], show_all: bool) -> None:
    """Print `units` in order; without `show_all`, only the first few of each verdict."""
    verdict_counts: Counter[str] = Counter()
    rows = []
    for unit in units:
        verdict_counts[unit.verdict] += 1
        if show_all or verdict_counts[unit.verdict] <= _MAX_ROWS:
            reason = re.sub(
                r"(?<=^defines )_Z\S+", lambda name: format_kernel_label(name[0]), unit.reason
            )
            rows.append((unit.verdict, unit.unit, reason))
    text.print_table(rows)
    for verdict, count in () if show_all else verdict_counts.items():
        text.print_omitted_count(max(count - _MAX_ROWS, 0), f"{verdict} unit")


def _print_device_links(link: offload_explain.OffloadLinkExplanation, show_all: bool) -> None:
    summary = link.unknown_reason or format_count(len(link.device_links), "device link")
    text.print_line(f"{link.output}: {summary}", "bold")
    for architecture, cache_status, command in link.device_links:
        text.print_heading(f"{architecture} ({cache_status})")
        _print_commands([command], show_all)


def _print_commands(commands: list[Command], show_all: bool) -> None:
    for command in commands:
        args = command if show_all else [_DIRECTORY_PREFIX.sub("", arg) for arg in command]
        line = " ".join(arg if arg[:1] == "<" else shlex.quote(arg) for arg in args)
        if not show_all and len(line) > _MAX_COMMAND_LENGTH:
            half = _MAX_COMMAND_LENGTH // 2
            line = f"{line[:half]} ... {line[-half:]}"
        text.print_line(f"  {line}")
