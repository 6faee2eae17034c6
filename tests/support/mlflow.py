"""A real MLflow server on loopback, and a proxy in front of it that misbehaves on request."""

import contextlib
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from support.trial import read_run


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class Server:
    port: int

    @property
    def uri(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def fetch(self, path: str, body: object = None, /, **query: object) -> bytes:
        request = urllib.request.Request(
            f"{self.uri}{path}?{urllib.parse.urlencode(query)}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request, timeout=120) as answer:
            return answer.read()

    def get(self, method: str, **query: object) -> Any:
        return json.loads(self.fetch(f"/api/2.0/mlflow/{method}", **query))

    def post(self, method: str, **body: object) -> Any:
        return json.loads(self.fetch(f"/api/2.0/mlflow/{method}", body))

    def experiment_id(self) -> str:
        experiment = self.get("experiments/get-by-name", experiment_name="test")["experiment"]
        return experiment["experiment_id"]

    def retire_experiment(self) -> None:
        """Frees the name that the test program uses."""
        old = self.experiment_id()
        self.post("experiments/update", experiment_id=old, new_name=f"retired-{old}")

    def run_of(self, trial_dir: Path) -> "Run":
        """Asserts that the trial has exactly one."""
        (found,) = self.post(
            "runs/search",
            experiment_ids=[self.experiment_id()],
            filter=f"tags.`baton.run_id` = '{read_run(trial_dir)['id']}'",
        )["runs"]
        return Run(self, found)


class Run:
    def __init__(self, server: Server, found: dict[str, Any]) -> None:
        self._server = server
        self.info = found["info"]
        self.id = self.info["run_id"]
        self.latest, self.params, self.tags = (
            {entry["key"]: entry.get("value") for entry in found["data"].get(kind, [])}
            for kind in ("metrics", "params", "tags")
        )

    def history(self, key: str) -> list[tuple[int, Any]]:
        """Every stored (step, value), repeats too."""
        answer = self._server.get(
            "metrics/get-history", run_id=self.id, metric_key=key, max_results=25000
        )
        points = [(int(point["step"]), point["value"]) for point in answer.get("metrics", [])]
        return sorted(points, key=lambda point: point[0])

    def artifacts(self, folder: str) -> dict[str, bytes]:
        found = {}
        for file in self._server.get("artifacts/list", run_id=self.id, path=folder).get(
            "files", []
        ):
            path = file["path"]
            if file.get("is_dir"):
                found |= self.artifacts(path)
            else:
                found[path] = self._server.fetch("/get-artifact", run_id=self.id, path=path)
        return found


@contextlib.contextmanager
def mlflow_server(
    software: Path, folder: Path, store: str, is_idle: bool = False
) -> Iterator[Server]:
    """Call it under the fixture `tracker_software`, which keeps it from the outside."""
    server = Server(free_port())
    command = [software / "mlflow", "server", "--workers=1", f"--port={server.port}"]
    command += [f"--backend-store-uri={store}", f"--artifacts-destination={folder / 'artifacts'}"]
    log = folder / "server.log"
    path = f"{software}:{os.environ['PATH']}"  # Older releases look for gunicorn there.
    with log.open("w") as output:
        process = subprocess.Popen(
            ["chrt", "--idle", "0", *command] if is_idle else command,
            cwd=folder,
            stdout=output,
            stderr=output,
            env=os.environ | {"MLFLOW_ALLOW_FILE_STORE": "true", "PATH": path},
            process_group=0,  # In a session of its own, its priority would count for nothing.
        )
    try:
        deadline = time.monotonic() + 300
        while True:
            with contextlib.suppress(OSError):
                server.fetch("/health")
                break
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield server
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@dataclass
class Request:
    path: str
    headers: Message
    body: bytes
    client_port: int
    time: float = field(default_factory=time.monotonic)


@dataclass
class Answer:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


# A rule returns an Answer of its own, None to pass the request on, or one of these.
HANG = "never answer"
LOSE = "pass it on, and hang up without the answer"
Rule = Callable[[Request], Answer | str | None]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Proxy"

    def log_message(self, *_: object) -> None:
        pass

    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.path, self.headers, body, self.client_address[1])
        self.server.requests.append(request)
        verdict = self.server.rule(request)
        if verdict == HANG:
            self.server.closing.wait()
        answer = self._pass_on(body) if verdict in (None, LOSE) else verdict
        if verdict in (HANG, LOSE):
            self.close_connection = True
            return
        self.send_response(answer.status)
        for name, value in (answer.headers | {"Content-Length": len(answer.body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def _pass_on(self, body: bytes) -> Answer:
        connection = http.client.HTTPConnection("127.0.0.1", self.server.behind.port, timeout=120)
        with contextlib.closing(connection):
            headers = {"Content-Type": self.headers.get("Content-Type", "text/plain")}
            connection.request(self.command, self.path, body, headers)
            answer = connection.getresponse()
            return Answer(answer.status, body=answer.read())

    do_GET = do_POST = do_PUT = _serve  # noqa: N815


class Proxy(ThreadingHTTPServer):
    """Use it in a `with`. `rule` may be replaced at any time."""

    def __init__(
        self, behind: Server, rule: Rule = lambda _: None, tls: ssl.SSLContext | None = None
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.uri = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.behind = behind
        self.rule = rule
        self.requests: list[Request] = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()

    def writes(self) -> list[Request]:
        return [r for r in self.requests if r.body and not r.path.endswith("runs/search")]


def self_signed(folder: Path, name: str) -> Path:
    """A PEM file with a key and its certificate for 127.0.0.1."""
    pem = folder / f"{name}.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout -"
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    pem.write_bytes(subprocess.run(command.split() + names, capture_output=True, check=True).stdout)
    return pem
