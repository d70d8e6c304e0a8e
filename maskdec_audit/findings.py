"""What an audit returns."""

import dataclasses
import math
import textwrap
from dataclasses import dataclass
from typing import Any, Literal

Status = Literal["passed", "warning", "failed", "not run"]
Severity = Literal["failed", "warning"]
LEAK_CHECKS = ("future", "padding", "batch", "packing")


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault, at the pair of positions where it showed most. Positions count from 0, padding included."""

    check: str
    severity: Severity = "failed"
    summary: str
    attention: str  # "encoder", "decoder", "cross", or "encoder or cross" where the encoder's output is out of sight
    query: int
    key: int | None  # None where no single key is to blame
    effect: float  # the largest change in any output value; 0 for what was read off a mask or the labels
    cause: str
    row: int | None = None  # in the user's own batch
    layer: int | None = None  # the first in whose output the fault shows, counted from 0 within its stack
    module: str | None = None  # that layer's name in the model

    def __str__(self) -> str:
        row = "" if self.row is None else f"row {self.row}, "
        if self.check == "labels":
            return f"{self.summary}\nwhere: {row}position {self.query}\nlikely cause: {self.cause}"
        key = "" if self.key is None else f", key {self.key}"
        layer = "" if self.layer is None else f", first in layer {self.layer} ({self.module})"
        place = f"{self.attention} attention, {row}query {self.query}{key}{layer}"
        return f"{self.summary}\nwhere: {place}\neffect: {self.effect:.3g}\nlikely cause: {self.cause}"


@dataclass(frozen=True)
class Check:
    name: str
    question: str
    findings: tuple[Finding, ...] = ()
    reason: str | None = None  # why the check did not run to its end
    required: bool = False  # unless it runs, the audit is inconclusive

    @property
    def status(self) -> Status:
        if any(finding.severity == "failed" for finding in self.findings):
            return "failed"
        if self.findings:
            return "warning"
        return "not run" if self.reason else "passed"

    def __str__(self) -> str:
        details = [*map(str, self.findings), *([f"stopped: {self.reason}"] if self.reason else [])]
        lines = [
            textwrap.fill(line, 110, initial_indent=" " * 11, subsequent_indent=" " * 13)
            for detail in details
            for line in detail.splitlines()
        ]
        status = self.status.upper() if self.status == "failed" else self.status
        return "\n".join([f"{status:9}{self.name}: {self.question}", *lines])


@dataclass(frozen=True, repr=False)
class AuditReport:
    model: str
    kind: str
    checks: dict[str, Check]

    @property
    def findings(self) -> list[Finding]:
        return [finding for check in self.checks.values() for finding in check.findings]

    @property
    def verdict(self) -> Literal["passed", "failed", "inconclusive"]:
        if any(check.status == "failed" for check in self.checks.values()):
            return "failed"
        if any(check.required and check.status == "not run" for check in self.checks.values()):
            return "inconclusive"
        ran = any(self.checks[name].status == "passed" for name in LEAK_CHECKS if name in self.checks)
        return "passed" if ran else "inconclusive"

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    def assert_passed(self) -> None:
        """Raise an AssertionError that holds the whole report; pytest cuts it short in a plain assert."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(str(self))

    def to_dict(self) -> dict[str, Any]:
        """The report as strict JSON data: an effect that is not finite becomes None."""

        def plain(finding: Finding) -> dict[str, Any]:
            return dataclasses.asdict(finding) | {"effect": finding.effect if math.isfinite(finding.effect) else None}

        return {
            "format_version": 1,
            "model": self.model,
            "kind": self.kind,
            "passed": self.passed,
            "verdict": self.verdict,
            "checks": {name: {"status": check.status, "reason": check.reason} for name, check in self.checks.items()},
            "findings": [plain(finding) for finding in self.findings],
        }

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join([f"{self.model} ({self.kind}): {self.verdict}", *map(str, self.checks.values())])
