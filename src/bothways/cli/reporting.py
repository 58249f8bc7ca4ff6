"""`--report FILE.html`, which every command with a page shares."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from bothways.cli.messages import print_message
from bothways.cli.options import make_option
from bothways.viewable import Viewable, build_page

if TYPE_CHECKING:
    from bothways.report.pages.page import Page

Report = Annotated[
    str | None, make_option("--report", "FILE.html", "Also write a page with charts, which opens offline.")
]


def check_report_path(report: str | None, *inputs: str | Path | None) -> None:
    """Raise InputError if `report` cannot be written. Call it before any slow work."""
    from bothways.io.validation import check_output

    if report is not None:
        check_output(report, inputs, parameter="report", suffix=".html")


def write_report(report: str, page: "Page") -> None:
    from bothways.report.pages.provenance import format_command

    page.save(report, format_command(sys.argv[1:]))
    print_message(f"Wrote {report}.")


@contextmanager
def write_report_after(report: str | None, result: Viewable, **options: Any) -> Iterator[None]:
    """Write the page after the block, which prints `result`, so that a failure of either does not lose the other."""
    try:
        yield
    finally:
        if report is not None:
            write_report(report, build_page(result, **options))
