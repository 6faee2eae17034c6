"""A stand-in for W&B's server on loopback, with just enough for the SDK to start and resume."""

import contextlib
import gzip
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


class WandbServer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.rows: list[dict[str, Any]] = []
        self.summary = "{}"
        self.refuses = False
        self.stream_status = 200
        self.run_id = ""
        self._deleted: list[str] = []

    def delete_run(self) -> None:
        self._deleted.append(self.run_id)
        self.rows.clear()
        self.summary = "{}"

    def failure(self, path: str, request: dict[str, Any]) -> tuple[int, dict[str, Any]] | None:
        if self.refuses:
            return 401, {}
        if path.endswith("/file_stream"):
            return None if self.stream_status == 200 else (self.stream_status, {})
        name = request.get("variables", {}).get("name")
        if "upsertBucket" in request["query"] and name in self._deleted:
            message = f"run {name} was previously created and deleted; try a new run name"
            return 409, {"errors": [{"message": message}]}
        return None

    def answer(self, path: str, request: dict[str, Any]) -> dict[str, Any]:
        if path.endswith("/file_stream"):
            history = request.get("files", {}).get("wandb-history.jsonl", {})
            self.rows += map(json.loads, history.get("content", []))
            summary = request.get("files", {}).get("wandb-summary.json", {})
            self.summary = summary.get("content", [self.summary])[-1]
            return {}
        project = {"id": "1", "name": "test", "entity": {"id": "1", "name": "team"}}
        run = {"id": "1", "name": request.get("variables", {}).get("name"), "project": project}
        if "upsertBucket" in request["query"]:
            self.run_id = run["name"] or self.run_id
            return {"data": {"upsertBucket": {"bucket": run}}}
        if "createRunFiles" in request["query"]:
            return {"data": {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}}
        if "historyTail" in request["query"]:
            run |= {
                "historyLineCount": len(self.rows),
                "historyTail": json.dumps([json.dumps(row) for row in self.rows[-1:]]),
                "eventsLineCount": 0,
                "logLineCount": 0,
                "eventsTail": "[]",
                "summaryMetrics": self.summary,
                "config": "{}",
                "wandbConfig": '{"t": 1}',
            }
            return {"data": {"model": project | {"bucket": run if self.rows else None}}}
        return {"data": {"viewer": {"id": "1", "entity": "team", "username": "user"}}}


class _Handler(BaseHTTPRequestHandler):
    server: WandbServer

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        request = json.loads(body)
        failure = self.server.failure(self.path, request)
        status, answer = failure or (200, self.server.answer(self.path, request))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def wandb_server() -> Iterator[WandbServer]:
    with WandbServer() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
