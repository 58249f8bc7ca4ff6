import dataclasses
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest

from bothways.report.pages import charts, templating
from bothways.report.pages.provenance import format_command
from bothways.viewable import build_page
from tests.report import fakes
from tests.report.fakes import CONTROL_TEXT, SPECIAL_TEXTS, ParsedPage


@pytest.mark.parametrize("make_result", [fakes.make_audit, fakes.make_comparison, fakes.make_predictions])
def test_100_000_rows_stay_under_5_mb(make_result):
    html = build_page(make_result(100_000, 2)).render_document()
    assert "100,000" in ParsedPage(html).headline
    assert len(html.encode()) < 5_000_000


@pytest.mark.filterwarnings("error")
def test_chart_text_is_literal_under_any_matplotlib_settings():
    def plot(axes):
        axes.set_yticks(range(8), [charts.format_label(text) for text in [*SPECIAL_TEXTS, CONTROL_TEXT]])

    with mpl.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        chart = charts.render_chart(plot, "", 3, is_wide=True)
        assert mpl.rcParams["text.usetex"]
    (svg,) = ParsedPage(f'"{chart.wide_url}"').charts
    words = [element.text.strip("\u2068\u2069") for element in ElementTree.fromstring(svg).findall(".//{*}text")]
    assert words[-8:] == [
        SPECIAL_TEXTS[0][:25] + "…",
        *SPECIAL_TEXTS[1:-1],
        "w" * 25 + "…",
        "a\\x1b[2J\\x00\\u202eb\ufffd",
    ]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("https://me:SECRET@host/v1", "https://***@host/v1"),
        ("--model=http://SECRET:p@SECRET/x@host:80", "--model=http://***@host:80"),
        ("http://me:SE?CRET@host", "http://***"),
        ("http://host/?key=SECRET&to=a@SECRET", "http://***"),
        ("see https://host/a?key=SECRET or ask me?", "see https://host/a?*** or ask me?"),
        ("http://host#token=SECRET", "http://host#***"),
        ("http://host:8000#model=a/b@c", "http://host:8000#model=a/b@c"),
    ],
)
def test_command_line_is_redacted(argument, expected):
    assert format_command([argument]).replace("'", "") == f"bothways {expected}"


def test_model_name_is_redacted():
    result = dataclasses.replace(fakes.make_audit(3, 2), model="http://me:SECRET@host")
    assert "SECRET" not in build_page(result).render_document()


def test_format_percent_and_format_sentence():
    fractions = [0, 1e-9, 0.5, 1 - 1e-9, 1, np.nan]
    assert [templating.format_percent(fraction) for fraction in fractions] == [
        "0.0%",
        "<0.1%",
        "50.0%",
        ">99.9%",
        "100.0%",
        "\u2013",
    ]
    assert templating.format_sentence("1 row(s), 21 other method(s)") == "1 row, 21 other methods"
    assert templating.format_sentence("answering 'שלום' (45%)") == "answering 'שלום'\u200e (45%)"


def test_notebook_fragment_has_scoped_styles():
    html = fakes.make_predictions(8, 3)._repr_html_()
    assert not ParsedPage(html).tags & {"html", "head", "body", "meta"}
    assert "mathjax_ignore" in html
    css = re.sub(r"/\*.*?\*/|:is\(.*?\)", "", " ".join(re.findall(r"<style>(.*?)</style>", html, re.DOTALL)))
    selectors = [selector.strip() for rule in re.findall(r"([^{}]+)\{", css) for selector in rule.split(",")]
    assert len(selectors) > 50
    assert [selector for selector in selectors if not selector.startswith((".bothways", "@"))] == []


def test_help_loads_no_plotting_library():
    code = "import sys, bothways.cli.main; print({'matplotlib', 'jinja2', 'numpy', 'pandas'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_matplotlib_warnings_are_not_printed(tmp_path):
    (tmp_path / "matplotlibrc").write_text("no.such.key: 1")  # this is logged like the font cache notice
    settings = {"env": os.environ | {"MATPLOTLIBRC": str(tmp_path)}, "stderr": subprocess.STDOUT, "text": True}
    outputs = [
        subprocess.check_output([sys.executable, "-c", f"import {modules}"], **settings)
        for modules in ("matplotlib", "bothways.report.pages, matplotlib")
    ]
    assert "no.such.key" in outputs[0]
    assert outputs[1] == ""
