import csv
import subprocess
import sys
import time

import pytest

WORDS = {"up": "ship card", "down": "the film was"}


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def create_labelled_rows(numbers):
    return [{"text": f"{words} {n}", "label": label} for n in numbers for label, words in WORDS.items()]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_two_rounds_select_distinct_rows_and_give_shares(run_cli, tiny_directory, tmp_path):
    write_csv(tmp_path / "in.csv", create_labelled_rows(range(25)))
    command = ["classify", "in.csv", "--labels", "up,down", "-m", tiny_directory, "--shots", 0, "-o", "out.csv"]
    selected_rows = []
    for name in ("r1.csv", "r2.csv"):
        assert run_cli(*command, "--to-label", name, "--to-label-rows", 12)[0] == 0
        selected_rows += (rows := read_csv(tmp_path / name))
        write_csv(tmp_path / name, [row | {"label": row["input_label"]} for row in rows])
        command += ["--examples", name]
    assert len({row["text"] for row in selected_rows}) == 24
    code, _, err = run_cli(*command, "--precision", 0.5, "--report", "page.html", "--save", "saved")
    assert code == 0
    for message in (
        "from 24 examples",
        "With 12 examples held out",
        "Shares of the 50 scored rows",
        "The 12 chosen by",
    ):
        assert message in " ".join(err.split())
    assert "A corrected share" in (tmp_path / "page.html").read_text()
    assert "Shares of the 50" in run_cli("classify", "in.csv", "--classifier", "saved", "--to-label", "r3.csv")[2]
    assert {row["text"] for row in read_csv(tmp_path / "r3.csv")}.isdisjoint(row["text"] for row in selected_rows)
    for conflict in (["--to-label", "r2.csv"], ["--to-label", "in.csv"], ["-o", "r1.csv"], ["--to-label-rows", 3]):
        assert run_cli(*command, *conflict)[0] == 2


def test_killed_job_resumes_without_fitting_again(run_cli, tiny_directory, tmp_path, monkeypatch):
    write_csv(tmp_path / "in.csv", create_labelled_rows(range(10, 250)))
    write_csv(tmp_path / "ex.csv", create_labelled_rows(range(4)))
    command = ["classify", "in.csv", "--examples", "ex.csv", "--shots", "0", "-m", tiny_directory, "-o", "out.csv"]
    program = [sys.executable, "-c", "from bothways.cli.main import main; main()"]
    with subprocess.Popen([*program, *command], stderr=subprocess.PIPE) as process:
        while not any(path.stat().st_size for path in tmp_path.glob(".*/results-*")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.kill()
    assert not (tmp_path / "out.csv").exists()
    with monkeypatch.context() as patch:
        patch.delattr("bothways.training.supervised.add_stacking")
        code, _, err = run_cli(*command)
    assert (code, "Resuming an earlier run" in err, "Shares of the 480" in err) == (0, True, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ex.csv", "in.csv", "out.csv"]
    run_cli(*command[:-1], "expected.csv")
    actual, expected = (read_csv(tmp_path / name) for name in ("out.csv", "expected.csv"))
    assert [row["text"] for row in actual] == [row["text"] for row in expected]
    assert [float(row["p_up"]) for row in actual] == pytest.approx([float(row["p_up"]) for row in expected], abs=2e-3)
