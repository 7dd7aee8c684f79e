"""What `check` returns."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One line of a report. `status` is "skip" for a part that was not run; only "fail" breaks a promise."""

    promise: str
    status: Literal["ok", "note", "skip", "fail"]
    message: str


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return all(finding.status != "fail" for finding in self.findings)
