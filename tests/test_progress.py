import io
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import bothways
from bothways.progress import show_interactive_progress, show_progress


class NotebookStream(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def set_clock(monkeypatch):
    return lambda *seconds: monkeypatch.setattr("bothways.progress.monotonic", iter(seconds).__next__)


def emulate_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)


def run_library_operation():
    with show_interactive_progress(4, "Classifying", "rows") as advance:
        advance(3)


def test_log_gets_at_most_one_line_per_interval(capsys, set_clock):
    set_clock(0, 20, 40, 50)
    with show_progress(2000, "Classifying", "rows") as advance:
        for _ in range(3):
            advance(100)
    assert capsys.readouterr() == ("", "Classifying: 200/2,000 rows, 5/s, 0:06:00 left\n")


def test_terminal_gets_a_bar_and_results_stay_on_stdout(capsys, monkeypatch):
    emulate_terminal(monkeypatch)
    with show_progress(4, "Classifying", "rows") as advance:
        advance(3)
        print("result")
    stdout, stderr = capsys.readouterr()
    assert stdout == "result\n"
    assert "3/4 rows" in stderr


@pytest.mark.parametrize(
    ("total", "expected"), [(2000, "1,200/2,000 rows, 5/s, 0:02:40 left"), (None, "1,200 rows, 5/s")]
)
def test_rate_excludes_rows_of_an_earlier_run(total, expected, capsys, set_clock):
    set_clock(0, 40)
    with show_progress(total, "Classifying", "rows", completed=1000) as advance:
        advance(200)
    assert capsys.readouterr().err == f"Classifying: {expected}\n"


def test_notebook_gets_one_line_that_is_erased_at_the_end(monkeypatch, set_clock):
    monkeypatch.setattr(sys, "stderr", stream := NotebookStream())
    set_clock(0, 0.5, 2, 4)
    with show_interactive_progress(4, "Classifying", "rows") as advance:
        for count in (1, 1, 2):
            advance(count)
    first = f"Classifying {'━' * 12}{'┈' * 12} 2/4 rows, 1/s, 0:00:02 left"
    second = f"Classifying {'━' * 24} 4/4 rows, 1/s, 0:00:00 left"
    assert stream.getvalue() == f"\r{first}\r{second}\r{' ' * len(second)}\r"


def test_library_call_is_silent_in_a_log(capsys, set_clock):
    set_clock(0, 1000)
    run_library_operation()
    assert capsys.readouterr() == ("", "")


def test_library_call_works_without_stderr(capsys, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)  # as under pythonw
    run_library_operation()
    assert capsys.readouterr().out == ""


def test_predict_shows_a_bar_only_on_the_main_thread_of_a_terminal(tiny_lm, capsys, monkeypatch):
    classifier, texts = bothways.Classifier(["bad", "good"], tiny_lm, "direct"), ["a day", "a film"]
    emulate_terminal(monkeypatch)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(classifier.predict, texts).result()
    assert capsys.readouterr() == ("", "")
    classifier.predict(texts)
    assert "2/2 rows" in capsys.readouterr().err
