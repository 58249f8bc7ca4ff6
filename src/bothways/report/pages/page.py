"""A template and its values, rendered as an HTML document or as a fragment for a notebook."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from bothways.io.atomic import write_atomically
from bothways.io.validation import check_output
from bothways.report.pages.provenance import redact_urls
from bothways.report.pages.templating import get_environment


@dataclass(frozen=True)
class Page:
    template: str  # a file in templates/ that extends frame.html
    title: str
    model: str
    python_call: str  # the call that produces this result; shown if there is no command line
    values: Mapping[str, Any]

    def render_document(self, command: str | None = None) -> str:
        """Return a complete HTML document, with no scripts and no external resources."""
        return self._render_html(command, in_notebook=False)

    def render_fragment(self) -> str:
        """Return one HTML element with scoped styles. The template's `more` block is collapsed."""
        return self._render_html(None, in_notebook=True)

    def save(self, path: str | os.PathLike[str], command: str | None = None) -> None:
        """Write the document to `path` atomically."""
        parameter = "report" if command else "save_report"
        check_output(os.fspath(path), parameter=parameter, suffix=".html")
        content = self.render_document(command).encode()
        with write_atomically(os.fspath(path), parameter=parameter) as temporary_path:
            temporary_path.write_bytes(content)

    def _render_html(self, command: str | None, *, in_notebook: bool) -> str:
        frame = {
            "title": self.title,
            "model": redact_urls(self.model),
            "command": command,
            "python_call": self.python_call,
            "version": version("bothways"),
            "created_at": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        }
        return get_environment().get_template(self.template).render(self.values, frame=frame, in_notebook=in_notebook)
