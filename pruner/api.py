"""The Python API for `audit`, `check`, `diff` and `extract`. `docs/python.md` documents it."""

from pruner.audit.analysis.code import ScanOptions
from pruner.audit.files.walk import ExcludePredicate
from pruner.audit.model import Code, Device, Inventory, Problem, Unit
from pruner.audit.reports.comparison import Comparison, Difference
from pruner.audit.reports.comparison import compare_paths as diff
from pruner.audit.reports.extraction import Extraction
from pruner.audit.reports.extraction import extract_images as extract
from pruner.audit.reports.grouping import Group, Growth
from pruner.audit.reports.grouping import group_sizes as group
from pruner.audit.reports.savings import Saving
from pruner.audit.reports.savings import compute_savings as savings
from pruner.audit.rules import baseline, checker, name_collisions
from pruner.audit.rules.config_file import load_config
from pruner.audit.rules.findings import Finding, Report
from pruner.audit.rules.policy import Config, Policy
from pruner.audit.scan import Paths, ProgressCallback
from pruner.audit.scan import scan_paths as _scan
from pruner.config import SettingsError
from pruner.formats.device.module import Kernel
from pruner.util.kernel_names import get_source_function as source_function
from pruner.util.kernel_templates import get_template_name as template
from pruner.util.text_format import demangle_symbol as demangle

__all__ = [
    "Code",
    "Comparison",
    "Config",
    "Device",
    "Difference",
    "Extraction",
    "Finding",
    "Group",
    "Growth",
    "Inventory",
    "Kernel",
    "Policy",
    "Problem",
    "Report",
    "Saving",
    "SettingsError",
    "Unit",
    "check",
    "demangle",
    "diff",
    "extract",
    "group",
    "load_config",
    "savings",
    "scan",
    "source_function",
    "template",
]


def scan(
    paths: Paths,
    *,
    count_barriers: bool = False,
    measure: bool = False,
    excluded: ExcludePredicate = lambda _: False,
    progress: ProgressCallback = lambda _: None,
) -> Inventory:
    """Return the device code in `paths`, with a Problem for each unreadable file.

    `measure` also gathers the sizes that `group` and `savings` use.
    """
    return _scan(
        paths, ScanOptions(count_barriers=count_barriers, measure_sizes=measure), excluded, progress
    )


def check(
    paths: Paths,
    config: Config | Policy | None = None,
    *,
    progress: ProgressCallback = lambda _: None,
) -> Report:
    """Apply the rules of `pruner check` to `paths`. A Policy as `config` applies to every file."""
    if isinstance(config, Policy):
        config = Config(overrides=config._asdict())
    config = config or Config()
    inventory = _scan(
        paths, ScanOptions(count_barriers=True, find_defects=True), config.is_excluded, progress
    )
    report = checker.apply_rules(name_collisions.load_body_fingerprints(inventory), config)
    return baseline.apply_baseline(report, config.baseline) if config.baseline else report
