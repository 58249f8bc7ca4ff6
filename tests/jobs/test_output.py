"""Jobs in real processes, which are killed, run out of disk space or share an output."""

import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bothways.io.reading import read_table
from tests.jobs.fake_process import main

ROOT = Path(__file__).parents[2]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": ROOT}


def start_job(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "tests.jobs.fake_process", *map(str, arguments)], **PIPES, **options)


@pytest.fixture
def input_path(tmp_path):
    (tmp_path / "in.csv").write_text("id,text\n" + "".join(f"0{n},{['good', 'bad'][n % 2]} {n}\n" for n in range(2000)))
    return tmp_path / "in.csv"


@pytest.fixture
def finish_job(input_path, capsys):
    """Finish the job, compare it with an uninterrupted run, and return the number of texts that it scored."""

    def finish_job(output):
        main(str(input_path), str(output))
        scored_count = int(capsys.readouterr().err.split()[-1].strip("."))
        main(str(input_path), str(expected := output.with_stem("expected")))
        assert read_table(output).rows == read_table(expected).rows
        assert set(output.parent.iterdir()) == {input_path, output, expected}
        return scored_count

    return finish_job


@pytest.mark.parametrize(
    ("stop_signal", "name"), [(signal.SIGINT, "out.csv"), (signal.SIGKILL, "out.xlsx"), (signal.SIGKILL, "out.parquet")]
)
def test_stopped_job_resumes_and_locks_out_second_run(input_path, finish_job, run_cli, tmp_path, stop_signal, name):
    (output := tmp_path / name).write_text("earlier")
    with start_job(
        input_path, output, 1300, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        assert process.stdout.readline() == "waiting\n"
        code, _, err = run_cli("classify", input_path, "--labels", "a,b", "-m", "/no/such/model", "-o", output)
        process.send_signal(stop_signal)
        assert ("1,300 of 2,000 rows saved" in process.stderr.read()) == (stop_signal == signal.SIGINT)
    assert (code, "Another run is writing" in err) == (2, True)
    assert output.read_text() == "earlier"
    assert finish_job(output) == 700


@pytest.mark.parametrize("name", ["out.jsonl", "out.xlsx", "out.parquet"])
def test_job_resumes_after_full_disk(input_path, finish_job, tmp_path, name):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    with start_job(input_path, tmp_path / name, preexec_fn=limit_file_size) as process:
        stopped, cause = process.communicate()[1].splitlines()
    assert (process.returncode, (tmp_path / name).exists()) == (2, False)
    assert "File too large" in cause
    assert 0 < finish_job(tmp_path / name) == 2000 - int(stopped.split()[2].replace(",", ""))


def test_endless_pipe_stops_when_reader_closes():
    with (
        subprocess.Popen(["yes", "good, very good"], stdout=subprocess.PIPE) as yes,
        start_job("-", "", stdin=yes.stdout) as job,
    ):
        yes.stdout.close()
        lines = [job.stdout.readline() for _ in range(3)]
        job.stdout.close()
        assert (job.stderr.read(), job.wait()) == ("Scored 1.\n", 0)
    assert lines[1:] == ['"good, very good",good,0.75,0.75,0.25,\n'] * 2
