import logging
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose

import bothways
from bothways import InputError, Task
from bothways.models.remote import connection
from tests import tiny
from tests.models.remote.mock_server import DISCONNECT

KEY = "s3cret-for-tests"
PAIRS = [("It was", " great."), ("It was", " terrible.")]
MANY_REQUESTS = [((5, token), (7,)) for token in range(256)]
SHORT_CONTEXT_REQUESTS, LABEL_REQUESTS = [((5,), (70, 71, 72))], [((5, 6), (70,))]  # one for each route of a server


def respond_with_status(code, body=b"", **headers):
    return lambda response: (code, body, headers)


def respond_after(seconds):
    return lambda response: time.sleep(seconds) or (200, response, {})


def test_transient_errors_are_retried(server, monkeypatch):
    monkeypatch.setenv("BOTHWAYS_SERVER_TIMEOUT", "1.5")
    lm = bothways.load(server.url)
    expected = lm.logprob(PAIRS)
    server.faults = [
        respond_with_status(503),
        respond_with_status(200, DISCONNECT),
        respond_with_status(200, b'{"choi'),
        respond_after(1.7),
        respond_with_status(429),
    ]
    assert_allclose(lm.logprob(PAIRS), expected, atol=1e-6)
    assert not server.faults


def test_backoff_grows_honors_retry_after_and_ends(serve, monkeypatch):
    server, delays = serve(), []
    monkeypatch.setattr(connection, "INITIAL_BACKOFF_SECONDS", 1)
    client = connection.Connection(server.url)
    client.max_attempts = 5
    server.faults = [
        respond_with_status(503),
        respond_with_status(429, **{"Retry-After": "30"}),
        *[respond_with_status(502)] * 10,
    ]
    with pytest.raises(InputError, match="failed 5 times in a row, last with HTTP 502"):
        client.request_json("/any", {"a": 1}, type("Event", (), {"wait": staticmethod(delays.append)}))
    for delay, (minimum, maximum) in zip(delays, [(0.5, 1), (30, 30), (2, 4), (4, 8)], strict=True):
        assert minimum <= delay <= maximum


def test_rejection_is_not_retried_and_its_message_is_escaped(serve):
    server = serve()
    lm = bothways.load(server.url)
    server.faults = [respond_with_status(400, {"error": {"message": "too \x1b[31mlong"}})] * 2
    with pytest.raises(InputError, match=r"HTTP 400, 'too \\x1b\[31mlong'"):
        lm.logprob(PAIRS)
    assert len(server.faults) == 1


def test_concurrency_is_used_and_bounded(serve, monkeypatch):
    monkeypatch.setenv("BOTHWAYS_SERVER_CONCURRENCY", "3")
    server, barrier = serve(), threading.Barrier(3, timeout=10)
    lm = bothways.load(server.url)
    server.faults = [lambda response: (barrier.wait(), respond_after(0.05)(response))[1]] * 6
    assert len(lm.score(MANY_REQUESTS)) == len(MANY_REQUESTS)
    assert not barrier.broken
    assert server.max_in_flight == 3


def damage_last_score(server, damage):
    """Make the server replace the last score of its next response with `damage`, or drop it for an Ellipsis."""

    def damage_response(response):
        match response:
            case [{"meta_info": {"input_token_logprobs": entries}}, *_]:
                container, key = entries[-1], 0
            case {"completion_probabilities": entries}:
                container, key = entries[-1], "logprob"
            case {"choices": [{"logprobs": {"token_logprobs": entries}}, *_]}:
                container, key = entries, -1
            case {"choices": [{"logprobs": {"top_logprobs": [container]}}, *_]}:
                key = list(container)[-1]
        if damage is ...:
            del container[key]
        else:
            container[key] = damage
        return 200, response, {}

    server.faults = [damage_response]


@pytest.mark.parametrize("requests", [SHORT_CONTEXT_REQUESTS, LABEL_REQUESTS])
@pytest.mark.parametrize("damage", [..., None, 0.5])
def test_damaged_score_is_rejected(server, requests, damage):
    lm = bothways.load(server.url)
    lm.score(requests)  # llama.cpp's tokens are decoded once, in requests of their own
    damage_last_score(server, damage)
    with pytest.raises(InputError, match="The response of the server"):
        lm.score(requests)


@pytest.mark.parametrize("response", ["ok", [], {"choices": []}, {"completion_probabilities": []}])
def test_response_of_another_shape_is_rejected(server, response):
    lm = bothways.load(server.url)
    lm.score(LABEL_REQUESTS)
    server.faults = [respond_with_status(200, response)]
    with pytest.raises(InputError, match="The response of the server"):
        lm.score(LABEL_REQUESTS)


@pytest.mark.parametrize("requests", [SHORT_CONTEXT_REQUESTS, LABEL_REQUESTS])
@pytest.mark.parametrize(("kind", "floor"), [("vllm", -9999.0), ("llamacpp", -3.4028234663852886e38)])
def test_floor_becomes_minus_infinity(serve, requests, kind, floor):
    server = serve(kind)
    lm = bothways.load(server.url)
    lm.score(requests)
    damage_last_score(server, floor)
    assert lm.score(requests)[0][-1] == float("-inf")


def test_changed_server_model_raises_error(server):
    lm = bothways.load(server.url)
    server.model = tiny.build_causal_model("llama", seed=1, vocab_size=lm.vocabulary_size)
    with pytest.raises(InputError, match="model has changed"):
        lm.logprob(PAIRS)


def test_server_failure_during_job_prints_one_message(serve, run_cli, tmp_path):
    server = serve()
    (tmp_path / "in.txt").write_text("".join(f"text number {number}\n" for number in range(60)))
    server.faults = [respond_after(0)] * 7 + [respond_with_status(200, DISCONNECT)] * 500
    arguments = tmp_path / "in.txt", "--labels", "a,b", "--method", "direct", "-o", tmp_path / "out.csv"
    code, _, err = run_cli("classify", *arguments, "--model", server.url)
    assert code == 2
    assert err.count(f"Error: The server at {server.url} failed 8 times in a row") == 1
    assert not (tmp_path / "out.csv").exists()


def test_api_key_is_sent_only_to_server(server, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    server.key = KEY
    with pytest.raises(InputError, match=r"asks for a key.*BOTHWAYS_API_KEY"):
        bothways.load(server.url)
    monkeypatch.setenv("BOTHWAYS_API_KEY", f"{KEY}\n")
    lm = bothways.load(server.url)
    server.faults = [respond_with_status(400, {"error": {"message": f"{'.' * 290}{KEY}"}})]
    with pytest.raises(InputError) as echoed:
        lm.logprob(PAIRS)
    monkeypatch.setenv("BOTHWAYS_API_KEY", f"{KEY}\n2")
    with pytest.raises(InputError) as broken:
        bothways.load(server.url)
    errors = [line for caught in (echoed, broken) for line in traceback.format_exception(caught.value)]
    assert KEY[:6] not in str([errors, caplog.text, vars(lm), [body for _, body, _ in server.requests]])


@pytest.mark.parametrize(
    "form", ["http://me:{}@HOST", "http://me:{}#1/@HOST", "http://HOST/v1?key={}", "http://HOST#key={}", "me:{}@HOST"]
)
def test_secret_in_url_is_rejected_and_never_printed(serve, run_cli, monkeypatch, form):
    server = serve()
    url = form.format(KEY).replace("HOST", server.url.removeprefix("http://"))
    with pytest.raises(InputError) as caught:
        Task(["a", "b"], model=url)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    code, out, err = run_cli("score", "--prefix", "a", "--suffix", "b", "--model", url)
    assert code == 2
    assert KEY not in out + err + str(caught.value)
    assert not server.requests


def test_redirects_and_proxies_are_not_followed(serve, monkeypatch):
    server, other = serve(), serve()
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", other.url)
    lm = bothways.load(server.url)
    server.faults = [respond_with_status(307, Location=f"{other.url}/v1/completions?token={KEY}")]
    with pytest.raises(InputError, match=f"redirects to '{other.url}/v1/completions'"):
        lm.logprob(PAIRS)
    assert not other.requests


def test_task_file_cannot_choose_server(serve, run_cli, tmp_path):
    server = serve()
    (tmp_path / "task.toml").write_text(Task(["a", "b"], model=server.url).to_toml())
    code, _, err = run_cli("classify", "--text", "private", "--task", tmp_path / "task.toml")
    assert (code, server.requests) == (2, [])
    assert "give that URL yourself" in err
    assert run_cli("classify", "--text", "private", "--task", tmp_path / "task.toml", "--model", server.url)[0] == 0


@pytest.mark.parametrize(("name", "value"), [("CONCURRENCY", "0"), ("TIMEOUT", "soon"), ("TIMEOUT", "nan")])
def test_invalid_environment_setting_is_rejected(serve, monkeypatch, name, value):
    monkeypatch.setenv(f"BOTHWAYS_SERVER_{name}", value)
    with pytest.raises(InputError, match=f"{name} cannot be '{value}'"):
        bothways.load(serve().url)


def test_failed_call_stops_its_other_tasks(serve):
    server = serve("llamacpp")
    lm, requests = bothways.load(server.url), [((5,), (token, *[130] * 50)) for token in (70, 71)]
    lm.score([((5,), (token,)) for token in (70, 71, 130)])
    server.faults = [respond_after(0.2), respond_with_status(400)]
    with pytest.raises(InputError, match="HTTP 400"):
        lm.score(requests)
    request_count = len(server.requests)
    time.sleep(0.5)
    assert len(server.requests) == request_count


def test_threads_share_model_within_concurrency_limit(server, monkeypatch):
    monkeypatch.setenv("BOTHWAYS_SERVER_CONCURRENCY", "2")
    lm, jobs = bothways.load(server.url), [[(f"Review {number}:", " great")] for number in range(8)]
    expected = [lm.logprob(pairs) for pairs in jobs]
    server.faults = [respond_after(0.05)] * 8
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(lm.logprob, jobs)), expected, atol=1e-6)
    assert server.max_in_flight == 2
