"""One real local Ray serves all of these tests."""

import csv
import ipaddress
import itertools
import os
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from bothways import Classifier, InputError
from bothways.jobs.answering import QuestionPredictor
from bothways.jobs.cluster import batching, driver, session
from bothways.jobs.cluster.driver import RayPredictor, WorkerOptions

pytestmark = [
    pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra, which has no build for Python 3.15"),
    pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:ray.data.context"),
]


@pytest.fixture(scope="module", autouse=True)
def local_ray(tmp_path_factory):
    """Yield what was written to standard error, by compiled code too, while Ray started and just after."""
    with ExitStack() as stack, (tmp_path_factory.mktemp("ray") / "stderr").open("w+") as log:
        saved_stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            stack.enter_context(session.connect_ray("local"))
            os.write(2, b"ours")
        finally:
            os.dup2(saved_stderr, 2)
        log.seek(0)
        yield log.read()


def list_descendants():
    import psutil  # Ray brings it

    return [
        process for process in psutil.Process().children(recursive=True) if process.status() != psutil.STATUS_ZOMBIE
    ]


def test_ray_starts_silently_and_restores_stderr(local_ray):
    assert local_ray == "ours"


def test_local_ray_listens_on_loopback_only_without_api_server():
    import ray

    processes = list_descendants()
    sockets = [connection for process in processes for connection in process.net_connections()]
    assert any(connection.status == "LISTEN" for connection in sockets)
    for address in (end.ip for connection in sockets for end in (connection.laddr, connection.raddr) if end):
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    assert not [part for process in processes for part in process.cmdline() if "UsageStatsHead" in part]
    assert ray._raylet.get_authentication_mode() == ray._raylet.AuthenticationMode.TOKEN


def test_job_survives_killed_worker_and_resumes_on_ray(run_cli, tiny_directory, tmp_path, monkeypatch):
    texts = [f"text number {number % 500}" if number % 7 else "" for number in range(600)]
    (tmp_path / "in.csv").write_text("id,text\n" + "".join(f"{index:03},{text}\n" for index, text in enumerate(texts)))
    command = ["classify", tmp_path / "in.csv", "--labels", "good,bad", "--model", tiny_directory, "--device", "cpu"]
    monkeypatch.setattr(batching, "MAX_ROW_COUNT", 10)
    iter_predictions, row_counts, killed = RayPredictor.iter_predictions, [], []

    def iter_with_failures(self, records):
        row_counts.append(0)
        for predictions in iter_predictions(self, records):
            if not killed:
                workers = [child for child in list_descendants() if "MapBatches(Worker)" in "".join(child.cmdline())]
                assert len(workers) == 2
                killed.append(workers[0])
                killed[0].kill()
            if len(row_counts) == 1 and row_counts[0] >= 300:  # far more than were in flight at the kill
                raise KeyboardInterrupt
            row_counts[-1] += len(predictions[0])
            yield predictions

    monkeypatch.setattr(RayPredictor, "iter_predictions", iter_with_failures)
    assert run_cli(*command, "--workers", "2", "-o", tmp_path / "ray.csv")[0] == 130
    assert not (tmp_path / "ray.csv").exists()
    assert run_cli(*command, "--workers", "1", "-o", tmp_path / "ray.csv")[0] == 0
    assert (len(row_counts), sum(row_counts)) == (2, 600)  # Ray scored only the remaining rows

    assert run_cli(*command, "-o", tmp_path / "local.csv")[0] == 0
    ray_rows, local_rows = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines())) for name in ("ray.csv", "local.csv")
    )
    for ray_row, local_row in zip(ray_rows, local_rows, strict=True):
        for name in ("probability", "p_good", "p_bad"):
            assert float(ray_row.pop(name) or 0) == pytest.approx(float(local_row.pop(name) or 0), abs=1e-4)
        assert ray_row == local_row


def test_retries_and_read_ahead_are_bounded(tiny_lm, monkeypatch):
    class CrashingWorker:
        def __init__(self, *settings):
            pass

        def __call__(self, batch):
            os._exit(1)

    monkeypatch.setattr("bothways.jobs.cluster.worker.Worker", CrashingWorker)
    monkeypatch.setattr(driver, "MAX_RETRIES", 1)
    question_predictor = QuestionPredictor(Classifier(["good", "bad"], tiny_lm, "direct").get_loader().load_predictor())
    numbers = itertools.count()
    with pytest.raises(InputError, match="died on the same rows 2 times"):
        next(
            RayPredictor([question_predictor], WorkerOptions(1)).iter_predictions(
                [{"text": str(number)}] for number in numbers
            )
        )
    assert next(numbers) <= 40
