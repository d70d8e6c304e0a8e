"""What an audit returns."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import Any, Literal

from maskdec_audit.tables import MaskView

Status = Literal["passed", "warning", "failed", "not run"]
Severity = Literal["failed", "warning"]
LEAK_CHECKS = ("future", "padding", "batch", "packing", "expect")


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault, at the pair of positions where it showed most. Positions count from 0, padding included.

    A measurement gives the place, and the check that asked for it adds the summary and the cause.
    """

    check: str = ""
    severity: Severity = "failed"
    summary: str = ""
    attention: str  # "encoder", "decoder", "cross", "pooling", or "encoder or cross" where that cannot be told
    query: int = 0
    key: int | None = None  # None where no single key is to blame
    effect: float = 0.0  # the largest change in any output value; 0 for what was read off a mask or the labels
    cause: str = ""  # empty where nothing that was measured points to one
    row: int | None = None  # in the user's own batch
    layer: int | None = None  # the first in whose output the fault shows, counted from 0 within its stack
    module: str | None = None  # that layer's name in the model
    grid: MaskView | None = field(default=None, compare=False, repr=False)  # the measured mask, with the fault marked

    def __str__(self) -> str:
        row = "" if self.row is None else f"row {self.row}, "
        cause = f"\nlikely cause: {self.cause}" if self.cause else ""
        if self.check == "labels":
            return f"{self.summary}\nwhere: {row}position {self.query}{cause}"
        key = "" if self.key is None else f", key {self.key}"
        layer = "" if self.layer is None else f", first in layer {self.layer} ({self.module})"
        place = f"{self.attention} attention, {row}query {self.query}"
        place = f"{row}the pooled output" if self.attention == "pooling" else place
        return f"{self.summary}\nwhere: {place}{key}{layer}\neffect: {self.effect:.3g}{cause}"


@dataclass(frozen=True)
class Check:
    name: str
    question: str
    findings: tuple[Finding, ...] = ()
    reason: str | None = None  # why the check did not run to its end
    required: bool = False  # it matters to this model, so unless it runs to its end, the audit is inconclusive
    note: str = ""  # what it could judge, where that is less than its question asks

    @property
    def status(self) -> Status:
        if any(finding.severity == "failed" for finding in self.findings):
            return "failed"
        if self.findings:
            return "warning"
        return "not run" if self.reason else "passed"

    def __str__(self) -> str:
        def indented(text: str) -> list[str]:
            indents: Any = {"initial_indent": " " * 11, "subsequent_indent": " " * 13}
            return [textwrap.fill(line, 110, **indents) for line in text.splitlines()]

        lines = []
        for finding in self.findings:
            lines += indented(str(finding)) + textwrap.indent(str(finding.grid or ""), " " * 13).splitlines()
        lines += indented(self.note) + indented(f"stopped: {self.reason}" if self.reason else "")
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
        if any(check.required and check.reason for check in self.checks.values()):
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
            effect = finding.effect if math.isfinite(finding.effect) else None
            return vars(finding) | {"effect": effect, "grid": finding.grid and str(finding.grid)}

        outcome = ("status", "reason", "required", "note")
        checks = {name: {each: getattr(check, each) for each in outcome} for name, check in self.checks.items()}
        whole = {name: getattr(self, name) for name in ("model", "kind", "passed", "verdict")}
        return {"format_version": 1, **whole, "checks": checks, "findings": list(map(plain, self.findings))}

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join([f"{self.model} ({self.kind}): {self.verdict}", *map(str, self.checks.values())])
