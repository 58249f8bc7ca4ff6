import socket
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bothways import InputError
from bothways.jobs.cluster.pool import plan_pool


@given(cores=st.lists(st.integers(1, 96), min_size=1, max_size=6), fraction=st.floats(0, 1))
def test_pool_gives_workers_most_cores_that_fit(cores, fraction):
    workers = max(1, round(fraction * sum(cores)))
    pool = plan_pool([{"CPU": count} for count in cores], workers, None, is_local=False)
    assert (
        sum(count // pool.cores_per_worker for count in cores)
        >= workers
        > sum(count // (pool.cores_per_worker + 1) for count in cores)
    )


@pytest.mark.parametrize(
    ("nodes", "workers", "device", "is_local", "expected"),
    [
        ([{"CPU": 2}], 2, None, True, (2, 1, 0)),
        ([{"CPU": 16}], None, None, True, (4, 4, 0)),
        ([{"CPU": 16, "GPU": 2}], None, None, True, (2, 1, 1)),
        ([{"CPU": 16, "GPU": 2}], 3, None, True, (3, 1, 0.5)),
        ([{"CPU": 16, "GPU": 2}], 2, "cpu", True, (2, 8, 0)),
        ([{}], 8, "cuda", False, (8, 1, 1)),  # a head with no resources, in an autoscaling cluster
    ],
)
def test_pool_allocates_resources_per_worker(nodes, workers, device, is_local, expected):
    assert plan_pool(nodes, workers, device, is_local=is_local) == expected


@pytest.mark.parametrize(("workers", "device", "message"), [(3, None, "compete for 2 cores"), (1, "cuda", "no GPU")])
def test_local_pool_rejects_missing_resources(workers, device, message):
    with pytest.raises(InputError, match=message):
        plan_pool([{"CPU": 2}], workers, device, is_local=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--workers 0", "--workers cannot be 0"),
        ("--workers 2 --device cuda:1", "CUDA_VISIBLE_DEVICES"),
        ("--workers 2 --model http://127.0.0.1:PORT", "A server spreads the work itself"),
        ("--ray ray://127.0.0.1:PORT", "does not work through ray://"),
        ("--ray 127.0.0.1:PORT", "No Ray answers"),
    ],
)
def test_invalid_options_fail_before_model_loads(run_cli, monkeypatch, options, message):
    monkeypatch.setattr("bothways.extras.find_spec", lambda name: True)
    monkeypatch.delattr("bothways.training.loader.load_model")
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        options = options.replace("PORT", str(unlistening_socket.getsockname()[1]))
        exit_code, _, stderr = run_cli("classify", "--text", "a", "--labels", "a,b", *options.split())
    assert exit_code == 2
    assert message in stderr


def test_workers_option_without_ray_gives_remedy(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    exit_code, _, stderr = run_cli("classify", "--text", "a", "--labels", "a,b", "--workers", "2")
    assert exit_code == 2
    assert ("pip install 'ray[data]" if sys.version_info < (3, 15) else "no build for Python 3.15") in stderr
