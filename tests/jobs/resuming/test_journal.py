from itertools import islice

import pytest

from bothways.errors import InputError
from bothways.jobs.resuming.workspace import Workspace
from tests.jobs.fakes import LABELS, KeywordPredictor, create_job, iter_output_rows

TEXTS = [f"{LABELS[number % 2]} {number}" for number in [0, 1, 2, 3, 4, 5, 0, 7]]


@pytest.fixture
def run_job(tmp_path):
    def run_job(max_row_count=None, key="key"):
        """Return the first output rows, and the texts that were scored for them."""
        predictor, workspace = KeywordPredictor(), Workspace(tmp_path / "out.csv")
        with workspace.hold_lock():
            rows = iter_output_rows(create_job(TEXTS), predictor, workspace.open_journal(key))
            return list(islice(rows, max_row_count)), predictor.scored_texts

    return run_job


def test_second_run_scores_only_remaining_rows(run_job):
    expected, _ = run_job(key="other")
    run_job(3)
    assert run_job() == (expected, ["good 4", "bad 5", "bad 7"])
    assert run_job() == (expected, [])


def test_journal_recovers_from_truncation_anywhere(run_job, tmp_path):
    expected, _ = run_job()
    [path] = tmp_path.glob(".*/results-*")
    content = path.read_bytes()
    for size in [*range(0, len(content), 23), content.index(b"\n")]:
        path.write_bytes(content[:size] + b"\0" * (size % 2))
        assert run_job()[0] == expected
        assert path.read_bytes() == content


def test_workspace_excludes_second_run_and_removes_itself_if_empty(tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "out.csv")
    with Workspace(tmp_path / "out.csv").hold_lock(), pytest.raises(InputError, match="Another run"):
        Workspace(tmp_path / "link.csv").require_unlocked()
    assert [path.name for path in tmp_path.iterdir()] == ["link.csv"]


def test_workspace_keeps_cause_of_os_error_in_job(tmp_path):
    with pytest.raises(FileNotFoundError, match="weights"), Workspace(tmp_path / "out.csv").hold_lock():
        (tmp_path / "weights").read_bytes()
    assert not list(tmp_path.iterdir())
