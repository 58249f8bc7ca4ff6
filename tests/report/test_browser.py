import os
import shutil

import pytest

import bothways
from bothways.evaluation.evaluate.result import SurveyEvaluation
from bothways.evaluation.reproduce import ablations, runner
from bothways.report.pages import reproduction
from bothways.report.pages.classification import build_summary_page
from bothways.viewable import build_page
from tests.report import fakes
from tests.report.fakes import CONTROL_TEXT, MARKUP, SPECIAL_TEXTS

CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
PAGE_STATE_SCRIPT = """() => ({
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    images: [...document.images].map(image => image.naturalWidth > 0 && image.alt !== ''),
    scripts: document.scripts.length,
    text: document.body.innerText,
})"""


@pytest.fixture(scope="module")
def tab():
    names = [os.environ.get("BOTHWAYS_TEST_CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip("needs Chromium on PATH, or its path in BOTHWAYS_TEST_CHROMIUM")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*CHROMIUM_FLAGS.split(), "--disable-sync"])
        yield browser.new_page(offline=True)
        browser.close()


def open_page(tab, path):
    """Return the console messages, the external requests, and the page's state at desktop and phone widths."""
    messages, urls, states = [], [], []
    tab.on("console", lambda message: messages.append(message.text))
    tab.on("pageerror", lambda error: messages.append(error.message))
    tab.on("request", lambda request: urls.append(request.url))
    for width in (1200, 360):
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(path.as_uri())
        tab.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
        states.append(tab.evaluate(PAGE_STATE_SCRIPT))
    return messages, {url for url in urls if not url.startswith("data:")} - {path.as_uri()}, states


def build_reproduction_page(lm):
    records = [{"text": f"{index} {MARKUP} \x1b\u202e"} for index in range(12)]
    benchmark = ablations.build_custom_benchmark(MARKUP, bothways.Task(["a", "b"]), records, ["a", "b"] * 6, 1, None)
    grid = list(ablations.plan_runs(benchmark, ["gold", "random-labels"], [1, 2], 1))
    results, predictions = zip(*runner.execute_runs(lm, grid), strict=True)
    return reproduction.build_page(grid, results, predictions, "macro_f1", lm.name)


def build_posterior_page(lm):
    posterior = bothways.invert(lm, " <b>$", candidates=[*SPECIAL_TEXTS[:-1], "w" * 150, CONTROL_TEXT])
    return build_page(posterior, prefixes=["<i>"], sample_count=3)


def build_explanation_page(lm):
    task = bothways.Task(fakes.make_labels(6), method="direct", template="{a} {b} {label}", max_text_tokens=120)
    return build_page(
        bothways.explain(lm, (f"{CONTROL_TEXT} {MARKUP}", "w" * 60 + " ".join(SPECIAL_TEXTS)), task, leave_out=20)
    )


def build_survey_evaluation_page(lm):
    questions = {"w" * 60: fakes.make_evaluation(40, 2), "topics": fakes.make_evaluation(40, 7, multi_label=True)}
    return build_page(SurveyEvaluation(MARKUP, questions))


PAGES = {
    "audit": lambda lm: build_page(fakes.make_audit(40, 2)),
    "audit of 600 labels": lambda lm: build_page(fakes.make_audit(40, 600)),
    "compare": lambda lm: build_page(fakes.make_comparison(80, 2)),
    "compare of 600 labels": lambda lm: build_page(fakes.make_comparison(900, 600)),
    "evaluate of 600 labels": lambda lm: build_page(fakes.make_evaluation(900, 600, min_probability=0.3)),
    "evaluate of a survey": build_survey_evaluation_page,
    "classify": lambda lm: build_page(fakes.make_predictions(40, 2)),
    "classify of 600 labels": lambda lm: build_page(fakes.make_predictions(900, 600)),
    "survey by group": lambda lm: build_summary_page(fakes.make_survey([*SPECIAL_TEXTS, CONTROL_TEXT, ""] * 12)),
    "survey by year": lambda lm: build_summary_page(fakes.make_survey([f"201{year}-01" for year in range(4)] * 12)),
    "reproduce": build_reproduction_page,
    "invert": build_posterior_page,
    "explain": build_explanation_page,
}


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("name", PAGES)
def test_page_opens_offline_without_overflow_and_escapes_text(name, tab, tiny_lm, tmp_path):
    PAGES[name](tiny_lm).save(tmp_path / "page.html", f"bothways {MARKUP} {CONTROL_TEXT}")
    messages, urls, states = open_page(tab, tmp_path / "page.html")
    assert (messages, urls) == ([], set())
    for state in states:
        assert (state["overflow"], state["scripts"], set(state["images"])) == (0, 0, {True})
        assert state["text"].count(MARKUP) > 1
        assert not {"\x1b", "\x00", "\u202e"} & set(state["text"])


def test_open_page_detects_a_faulty_page(tab, tmp_path):
    (tmp_path / "page.html").write_text('<img src="missing.png"><script>fail()</script><pre>' + "w" * 300)
    messages, urls, states = open_page(tab, tmp_path / "page.html")
    assert messages
    assert urls == {(tmp_path / "missing.png").as_uri()}
    assert (states[0]["overflow"] > 0, states[0]["scripts"], states[0]["images"]) == (True, 1, [False])
