"""A stand-in for Comet's server on loopback, with just enough for the SDK to start and send."""

import contextlib
import gzip
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# One answer serves every request.
_ANSWER = {
    "runId": "1",
    "project_id": "1",
    "focusUrl": "http://127.0.0.1/team/test/",
    "workspaceName": "team",
    "projectName": "test",
    "experimentKey": "0" * 32,
    "version": "3.99.0",
    "is_alive_beat_duration_millis": 10_000,
    "gpu_monitor_interval_millis": 60_000,
    "cpu_monitor_interval_millis": 60_000,
}


class CometServer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/clientlib/"
        self.metrics: list[dict[str, Any]] = []
        self.refused_path: str | None = None

    def steps(self, key: str) -> list[int]:
        return [metric["step"] for metric in self.metrics if metric["metricName"] == key]


class _Handler(BaseHTTPRequestHandler):
    server: CometServer

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_refused = self.server.refused_path and self.server.refused_path in self.path
        if self.path.endswith("experiment/metric") and not is_refused:
            batch = json.loads(gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body)
            self.server.metrics += batch["values"]
        self.send_response(400 if is_refused else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"msg": "no"} if is_refused else _ANSWER).encode())

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def comet_server() -> Iterator[CometServer]:
    with CometServer() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
