import pytest

from bothways.models.remote import connection
from tests.models.remote.mock_server import MockServer


@pytest.fixture
def serve(tiny_directory, monkeypatch):
    """serve("vllm") starts a server for this test. Backoff delays are short, and the hub is never contacted."""
    monkeypatch.setattr(connection, "INITIAL_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in ("API_KEY", "SERVER_CONCURRENCY", "SERVER_TIMEOUT"):
        monkeypatch.delenv(f"BOTHWAYS_{name}", raising=False)
    servers = []

    def serve(kind="vllm"):
        servers.append(MockServer(kind, tiny_directory))
        return servers[-1]

    yield serve
    for server in servers:
        server.stop()


@pytest.fixture(params=["vllm", "sglang", "llamacpp"])
def server(request, serve):
    return serve(request.param)
