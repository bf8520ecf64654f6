"""Fail on unneeded, forbidden or missing device code.

Exits 0 when clean, 1 on an error, and 2 if something could not be checked.
Policy per path comes from pruner.toml or [tool.pruner]; options override it."""

import argparse
import os
import sys

from pruner import api
from pruner.audit.rules import baseline, config_file, policy
from pruner.audit.rules.findings import Report
from pruner.cli import scan_arguments
from pruner.cli.console import print_error
from pruner.cli.parser import add_all_option, add_format_option
from pruner.cli.render import findings, text
from pruner.cli.serializers import check, github, junit, sarif
from pruner.config import parse_size
from pruner.util.text_format import format_count

EXAMPLE = "pruner check dist/ --allow-target spir64 --format github"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scan_arguments.add_path_arguments(parser)
    add_argument = parser.add_argument
    add_argument(
        "--no-device-code", action="store_true", default=None, help="fail on any device code"
    )
    add_argument(
        "--allow-target", action="append", metavar="TARGET", help="fail on targets not allowed"
    )
    add_argument(
        "--require-target", action="append", metavar="TARGET", help="fail on files without it"
    )
    add_argument(
        "--max-device-bytes",
        type=_parse_size_argument,
        metavar="SIZE",
        help="size limit for each file",
    )
    add_argument("--strict", action="store_true", help="treat warnings as errors")
    add_argument("--exclude", action="append", default=[], metavar="PATTERN", help="paths to skip")
    add_argument(
        "--config", metavar="FILE", help="default: the nearest pruner.toml or pyproject.toml"
    )
    add_argument("--baseline", metavar="FILE", help="suppress the findings listed in FILE")
    add_argument("--write-baseline", metavar="FILE", help="write the current findings to FILE")
    add_all_option(parser, "print every finding, not only the first few of each kind")
    add_format_option(parser, "github", "sarif", "junit")


def _parse_size_argument(value: str) -> int:
    try:
        return parse_size(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"invalid size value: {value!r}") from None


def run_command(options: argparse.Namespace) -> int:
    config = _load_config(options)
    with scan_arguments.show_progress() as progress:
        report = api.check(
            scan_arguments.expand_path_arguments(options.paths), config, progress=progress
        )
    if options.write_baseline and not report.problems:
        baseline.write_baseline(options.write_baseline, report.findings)
        print_error(
            f"{options.write_baseline} now lists {format_count(len(report.findings), 'finding')}"
        )
        report = baseline.apply_baseline(report, options.write_baseline)
    _print_report(report, options)
    return report.status


def _print_report(report: Report, options: argparse.Namespace) -> None:
    match options.format:
        case "text":
            findings.print_report(report, options.all)
        case "json":
            text.print_json(check.serialize_report(report))
        case "sarif":
            text.print_json(sarif.serialize_report(report))
        case "junit":
            print(junit.serialize_report(report))
        case "github":
            sys.stdout.writelines(f"{line}\n" for line in github.serialize_annotations(report))
            text.print_line(findings.format_summary(report))
            text.print_line(findings.describe_config(report))
            if path := os.environ.get("GITHUB_STEP_SUMMARY"):
                with open(path, "a", encoding="utf-8") as file:
                    github.write_step_summary(report, file)


def _load_config(options: argparse.Namespace) -> policy.Config:
    """Load the config file, and override it with the command-line `options`."""

    def split_commas(values: list[str] | None) -> tuple[str, ...] | None:
        return tuple(",".join(values).split(",")) if values else None

    config = (
        config_file.load_config(options.config) if options.config else config_file.find_config()
    )
    option_values = {
        "no_device_code": options.no_device_code,
        "allowed_targets": split_commas(options.allow_target),
        "required_targets": split_commas(options.require_target),
        "max_device_bytes": options.max_device_bytes,
    }
    overrides = {name: value for name, value in option_values.items() if value is not None}
    return config._replace(
        overrides=overrides,
        exclude=(*config.exclude, *map(policy.make_pattern_absolute, options.exclude)),
        baseline=None if options.write_baseline else options.baseline or config.baseline,
        strict=options.strict or config.strict,
    )
