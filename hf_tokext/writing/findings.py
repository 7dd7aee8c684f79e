"""What `check` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ..summaries import Result


@dataclass(frozen=True)
class Finding:
    """One line of a report. `promise` names what was checked, and `message` says what was found.

    `status` is "ok", "note" for a caution, "skip" for a check that was not run, or "fail".
    """

    promise: str
    status: Literal["ok", "note", "skip", "fail"]
    message: str


@dataclass(frozen=True)
class Report(Result):
    """The `findings` of `check`, in order. `ok` is true if none of them failed."""

    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return all(finding.status != "fail" for finding in self.findings)

    def _summary(self) -> Iterator[str]:
        for finding in self.findings:
            status = finding.status.upper() if finding.status == "fail" else finding.status
            yield f"{status:<5} {finding.promise:<13} {finding.message}"
