"""The base class of public results: notebook display, HTML reports and conversion to a DataFrame."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any, ClassVar


class Viewable:
    """A result with an HTML report and a tabular form. A subclass sets `page_module` and implements `_get_columns`.

    Attributes:
        page_module: The name of a module in `bothways.report.pages` that defines `build_page(result) -> Page`.
            It is imported on first use, so matplotlib and Jinja2 load only when a page is rendered.
    """

    page_module: ClassVar[str]

    def to_frame(self) -> Any:
        """Return the result's rows as a pandas DataFrame. docs/explain.md lists the columns."""
        try:
            pandas = import_module("pandas")
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError("to_frame needs pandas. Install it: pip install pandas") from error
        return pandas.DataFrame(self._get_columns())

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the result as a self-contained HTML page.

        Args:
            path: The output file, whose name must end in .html.
        """
        build_page(self).save(path)

    def _repr_html_(self) -> str:
        return str(build_page(self).render_fragment())

    def _get_columns(self) -> Mapping[str, Any]:
        """Return the columns of `to_frame` by name."""
        raise NotImplementedError


def build_page(result: Viewable, **options: Any) -> Any:
    """Return the Page of `result`. `options` are passed to the `build_page` function of its page module."""
    return import_module(f"bothways.report.pages.{result.page_module}").build_page(result, **options)
