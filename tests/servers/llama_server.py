"""Runs the real llama-server on 127.0.0.1, on one thread."""

import os
import re
import socket
import subprocess
import time
from contextlib import suppress

import httpx2

# By default the KV cache is in float16, whatever the weights are.
FLOAT32_OPTIONS = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")


def wait_until(is_done, timeout=120):
    deadline = time.monotonic() + timeout
    while not is_done():
        assert time.monotonic() < deadline, f"{is_done} was still false after {timeout} seconds"
        time.sleep(0.02)


class LlamaServer:
    def __init__(self, executable, directory):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.url, self.process = f"http://127.0.0.1:{port}", None
        self.command = [executable, "--host", "127.0.0.1", "--port", port, "--threads", 1, "--offline", "--metrics"]
        self.directory, self.log_path = directory, directory / "llama-server.log"

    def start(self, *options):
        """Start on this server's port, and wait until the model is loaded."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, [*self.command, *options])),
                stdout=log,
                stderr=log,
                env=environment | {"LLAMA_CACHE": str(self.directory)},
            )

        def is_healthy():
            assert self.process.poll() is None, self.log_path.read_text()
            with suppress(httpx2.TransportError):
                return self.request("/health").is_success

        wait_until(is_healthy)
        return self

    def kill(self):
        if self.process:
            self.process.kill()  # a router's child processes exit when their standard input closes
            self.process.wait()

    def request(self, path):
        return httpx2.get(self.url + path, trust_env=False, verify=False, timeout=60)  # no TLS, so no CA bundle to load

    def read_metric(self, name):
        return float(re.search(rf"^llamacpp:{name} (\S+)", self.request("/metrics").text, re.MULTILINE)[1])
