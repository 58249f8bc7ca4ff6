"""A mock model hub on the loopback interface, which serves one directory under one name."""

import hashlib
import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME, COMMIT = "owner/tiny", "c0ffee" + "0" * 34


@contextmanager
def serve_hub(directory, name=NAME):
    """Yield the hub's address, and a list to which the path of every request is appended."""
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            status, error_code, body = self.build_response(self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("X-Error-Code", error_code)
            self.send_header("X-HF-Warning", "unauthenticated; You are sending unauthenticated requests.")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def build_response(self, path):
            if f"/{name}" not in path:
                return 404, "RepoNotFound", b""
            if path.startswith("/api/"):
                return 200, "", json.dumps([] if "/tree/" in path else {"id": name, "sha": COMMIT}).encode()
            file = directory / path.rpartition("/")[2]
            return (200, "", file.read_bytes()) if file.is_file() else (404, "EntryNotFound", b"")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requested_paths
        finally:
            server.shutdown()


def build_environment(address, home, **overrides):
    """Return the environment of a process that uses this hub and a separate cache."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    return inherited | {"HF_ENDPOINT": address, "HF_HOME": str(home), "no_proxy": "127.0.0.1"} | overrides
