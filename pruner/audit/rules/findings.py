"""Defines the results of a check. `pruner.api` exports them, so the field names are fixed."""

from typing import Literal, NamedTuple

from pruner.audit.model import Problem

Severity = Literal["error", "warning"]


class Finding(NamedTuple):
    rule: str
    severity: Severity
    file: str
    location: str
    subject: str
    """The target, kernel or symbol. With `rule` and `location`, it forms the baseline key."""
    message: str
    amount: int = 1
    """A count of images, kernels or bytes. A baseline suppresses the finding until it increases."""
    remedy: str = ""
    """The hint that describes the fix."""
    kernels: tuple[str, ...] = ()
    """The symbols of all affected kernels. `message` names only a few."""


class Report(NamedTuple):
    findings: tuple[Finding, ...]
    problems: tuple[Problem, ...]
    files: tuple[str, ...]
    """The paths of the checked files."""
    in_baseline: int = 0
    """The number of findings that the baseline suppressed."""
    config: str | None = None
    """The path of the config file that was loaded, or None."""

    @property
    def status(self) -> int:
        """The exit status: 0 if clean, 1 on an error, 2 if something could not be checked."""
        if self.problems:
            return 2
        return int(any(finding.severity == "error" for finding in self.findings))
