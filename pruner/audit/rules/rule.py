"""Defines a check rule, the input of its check function, and the violations that it yields."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pruner.audit.model import Code, Problem, Unit
from pruner.audit.rules.findings import Severity
from pruner.audit.rules.policy import Config, Policy


class CheckContext(NamedTuple):
    """The scanned files of one check, and the configuration that applies to them."""

    units: Sequence[Unit]
    problems: Sequence[Problem]
    config: Config
    units_by_file: Mapping[str, Sequence[Unit]]
    policy_by_file: Mapping[str, Policy]

    def iterate_codes(self) -> Iterator[tuple[Unit, Code]]:
        """Yield each payload or image with the unit that contains it."""
        return ((unit, code) for unit in self.units for code in unit.codes)


class Violation(NamedTuple):
    """A result of a check function, before `ignore` and `strict` are applied."""

    origin: Unit | str
    """The unit that violates the rule, or the path of a file that does so as a whole."""
    subject: str
    """The target, kernel or symbol. Baselines store it, so it must be stable between builds."""
    message: str
    amount: int = 1
    severity: Severity | None = None
    """An override of the rule's severity."""
    hint: str = ""
    """An override of the rule's hint."""
    kernels: tuple[str, ...] = ()


class Rule(NamedTuple):
    id: str
    """The permanent name, which baselines and config files store."""
    severity: Severity
    summary: str
    hint: str
    """The default fix. A file does not record which tool linked it, so it must apply to any."""
    check: Callable[[CheckContext], Iterable[Violation]]
    has_target_subject: bool = False
    """True if subjects start with a target, so a baseline entry for an enclosing target matches."""
    has_additive_amount: bool = False
    """True if the amounts for several targets are summed when they match one baseline entry."""
