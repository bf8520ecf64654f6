"""Detects different kernels with the same name, which the runtime cannot distinguish."""

import re
from collections.abc import Iterator, Sequence

from pruner.audit.analysis import bodies
from pruner.audit.analysis.code import ScanOptions
from pruner.audit.model import BodyFingerprint, Inventory, Unit
from pruner.audit.rules.rule import CheckContext, Rule, Violation
from pruner.audit.scan import rescan_units
from pruner.util.kernel_names import format_kernel_label
from pruner.util.kernel_templates import get_template_name

_LAMBDA_SUFFIX_PATTERN = re.compile(r"::(lambda\d*|\$_\d+)$")
_STATIC_LAMBDA_HINT = (
    "A lambda's kernel is named after its function, and two sources have a static function of "
    "this name. Rename one of them."
)

_Definitions = dict[tuple[str, str, str, str], dict[str, Unit]]
"""The first unit with each body digest, by stage, target, kernel symbol and comparison key."""


def load_body_fingerprints(inventory: Inventory) -> Inventory:
    """Rescan the units of `inventory` that share a kernel name, and add their fingerprints."""
    symbols: set[str] = set()
    for group in _group_by_process(inventory.units):
        if len(group) > 1:
            symbols |= bodies.find_collision_candidates(
                code for unit in group for code in unit.codes
            )
    if not symbols:
        return inventory
    units_by_digest = {
        code.digest: unit
        for unit in inventory.units
        for code in unit.codes
        if symbols.intersection(kernel.symbol for kernel in code.kernels)
        - {body.symbol for body in code.body_fingerprints or ()}
    }
    rescanned = rescan_units(
        units_by_digest.values(),
        ScanOptions(find_defects=True, fingerprint_symbols=frozenset(symbols)),
    )
    fingerprints_by_digest = {
        code.digest: code.body_fingerprints for unit in rescanned.units for code in unit.codes
    }

    def add_fingerprints(unit: Unit) -> Unit:
        codes = (
            code._replace(
                body_fingerprints=fingerprints_by_digest.get(code.digest, code.body_fingerprints)
            )
            for code in unit.codes
        )
        return unit._replace(codes=tuple(codes))

    return Inventory(
        tuple(map(add_fingerprints, inventory.units)), inventory.problems + rescanned.problems
    )


def _check_name_collisions(context: CheckContext) -> Iterator[Violation]:
    for group in _group_by_process(context.units):
        library_definitions: _Definitions = {}
        # Programs come last: each is compared with the libraries, but not with other programs.
        for unit in sorted(group, key=lambda unit: unit.role == "program"):
            program_definitions: _Definitions = {}
            for code in unit.codes:
                for body in code.body_fingerprints or ():
                    key = (code.stage, code.target, body.symbol, body.comparison_key)
                    definitions = library_definitions.setdefault(key, {})
                    if unit.role == "program":
                        definitions = program_definitions.setdefault(key, dict(definitions))
                    if definitions and body.digest not in definitions:
                        yield _report_collision(body, unit, next(iter(definitions.values())))
                    definitions.setdefault(body.digest, unit)


def _group_by_process(units: Sequence[Unit]) -> list[list[Unit]]:
    """Group the `units` that one process may load: each package's members, and all other files."""
    groups: dict[str, list[Unit]] = {}
    for unit in units:
        if unit.codes:
            groups.setdefault(unit.file if ": " in unit.member else "", []).append(unit)
    return list(groups.values())


def _report_collision(body: BodyFingerprint, unit: Unit, other_unit: Unit) -> Violation:
    name = format_kernel_label(body.symbol)
    message = (
        f"two different kernels are named {name}, and the first runs for both"
        if other_unit is unit
        else f"a different kernel is named {name} in {other_unit.location}; "
        "in one program, one of them runs for both"
    )
    hint = (
        _STATIC_LAMBDA_HINT if _LAMBDA_SUFFIX_PATTERN.search(get_template_name(body.symbol)) else ""
    )
    return Violation(unit, body.symbol, message, hint=hint, kernels=(body.symbol,))


KERNEL_NAME_CLASH = Rule(
    id="kernel-name-clash",
    severity="warning",
    summary="Two different kernels have one name, so one body runs for both",
    hint="Give each kernel its own name type, with every template argument that its body uses.",
    check=_check_name_collisions,
)
