from typing import Annotated

import typer

from ..options import Family
from ..terminal import printable


def check(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A tokenizer folder or a Hub id.")],
    family: Family = None,
) -> None:
    """Test a tokenizer folder, ours or not, without running its code."""
    from ...folders.check import check

    report = check(folder, family=family)
    for finding in report.findings:
        status = finding.status.upper() if finding.status == "fail" else finding.status
        print(f"{status:<5} {finding.promise:<13} {printable(finding.message)}")
    raise typer.Exit(0 if report.ok else 1)
