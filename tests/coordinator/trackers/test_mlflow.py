"""The MLflow tracker, against real servers."""

import base64
import json
import re
import signal
import ssl
import sys

import pytest

from support.command import contents, error_line
from support.mlflow import HANG, LOSE, Answer, Proxy, free_port, mlflow_server, self_signed
from support.tracked import Tracked, step_of
from support.trial import read_journal, read_run

SECRET = "s3cr3t-w0rd"
SHORT = {"steps": 20, "save_every": 10}


@pytest.fixture(scope="module")
def server(tracker_software, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql")
    with mlflow_server(tracker_software, folder, f"sqlite:///{folder}/mlflow.db") as started:
        yield started


@pytest.fixture(scope="module")
def file_server(tracker_software, tmp_path_factory):
    """Unlike a database, it stores a value again each time that it is sent."""
    folder = tmp_path_factory.mktemp("files")
    with mlflow_server(tracker_software, folder, str(folder / "store")) as started:
        yield started


@pytest.fixture(params=["server", "file_server"])
def each_server(request):
    return request.getfixturevalue(request.param)


def tracked(storage, uri, env=None, **options):
    defaults = {"MLFLOW_TRACKING_URI": uri, "BATON_TRACKER_TIMEOUT": "200s"}
    return Tracked(storage, "mlflow", defaults | (env or {}), **options)


def warnings(outcome):
    assert outcome.code == 0
    return [line for line in outcome.stderr.splitlines() if "warning" in line.lower()]


def untracked_run(trial, **options):
    off = Tracked(trial.options["storage"], "none")
    assert warnings(off.run(**(SHORT | options))) == []


def whole_run(server, trial, steps=20):
    run = server.run_of(trial.trial_dir)
    assert run.history("train/loss") == [(n, 1 / n) for n in range(1, steps + 1)]
    assert run.history("eval/accuracy") == [(n, n / 1000) for n in range(10, steps + 1, 10)]
    assert run.info["status"] == "FINISHED"
    return run


def assert_no_secret(trial, *outcomes):
    assert not any(SECRET in outcome.output for outcome in outcomes)
    assert not any(SECRET.encode() in data for data in contents(trial.trial_dir).values())


@pytest.mark.parametrize("live", [False, True])
def test_a_killed_and_resumed_trial_is_one_run_with_one_value_a_step(server, tmp_path, live):
    sent = 150 if live else 100
    with Proxy(server) as proxy:
        trial = tracked(
            tmp_path, proxy.uri, run_name="first <try>", **({"live": 1} if live else {})
        )
        with trial.start(pause_at=150, kill_at=150, gate=tmp_path / "gate") as job:
            job.wait_until(lambda: any(b"baton.iteration" in r.body for r in proxy.requests))
            job.wait_until(
                lambda: server.run_of(trial.trial_dir).tags.get("baton.iteration") == str(sent)
            )
            (tmp_path / "gate").touch()
            assert job.wait().code == -signal.SIGKILL
        assert warnings(trial.run(ranks=2, attempt=2)) == []

        run = whole_run(server, trial, 200)
        assert run.history("attempt") == [(n, 1 if n <= sent else 2) for n in range(1, 201)]
        assert run.info["run_name"] == "first <try>"
        assert run.params == {"lr": "0.1", "model/layers": "3", "optimizer": "adam"}
        assert len({request.client_port for request in proxy.requests}) == 2

        proxy.requests.clear()
        assert "sent 0 reports" in trial.sync("mlflow").stdout
        assert proxy.writes() == []


def test_a_live_batch_that_half_arrived_is_not_doubled_by_the_resume(server, tmp_path):
    def only_the_first_metrics(request):
        return Answer(400) if b"baton.iteration" in request.body else None

    with Proxy(server, only_the_first_metrics) as proxy:
        trial = tracked(tmp_path, proxy.uri, live=1, steps=400, save_every=400)
        assert Tracked(tmp_path, "none").run(steps=400, save_every=400, kill_at=399).code < 0
        assert trial.sync("mlflow", "--live").code == 1
        assert 0 < len(server.run_of(trial.trial_dir).history("train/loss")) < 399
        proxy.rule = lambda _: None
        assert trial.run(attempt=2).code == 0
        whole_run(server, trial, 400)


@pytest.mark.parametrize("fault", ["down", "slow", "429", "500", "lost"])
def test_a_bad_server_costs_one_warning_and_a_sync_completes_the_run(server, tmp_path, fault):
    def rule(request):
        if fault == "lost":
            return LOSE if any(b"train/loss" in r.body for r in proxy.requests) else None
        # Only the time limit ends the wait for an answer, or for the Retry-After.
        return {"slow": HANG, "429": Answer(429, {"Retry-After": "600"})}.get(fault, Answer(500))

    with Proxy(server, rule) as proxy:
        uri = f"http://127.0.0.1:{free_port()}" if fault == "down" else proxy.uri
        patience = {"BATON_TRACKER_TIMEOUT": "3s", "MLFLOW_HTTP_REQUEST_TIMEOUT": 600}
        trial = tracked(tmp_path, uri, patience, **SHORT)
        (warning,) = warnings(trial.run())
        assert fault != "429" or len(proxy.requests) == 1
    assert "baton sync" in warning
    assert read_run(trial.trial_dir)["status"] == "finished"
    assert warnings(trial.sync("mlflow", "--uri", server.uri)) == []
    whole_run(server, trial)


def test_passing_faults_and_lost_answers_repeat_nothing(each_server, tmp_path):
    faults = {
        b"baton.created": [Answer(503), LOSE],
        b"optimizer": [LOSE],
        b"odd/nan": [Answer(429, {"Retry-After": "1"}), Answer(500), LOSE],
    }

    def rule(request):
        return next((v.pop(0) for k, v in faults.items() if v and k in request.body), None)

    with Proxy(each_server, rule) as proxy:
        trial = tracked(tmp_path, proxy.uri)
        untracked_run(trial, odd=1)
        assert warnings(trial.sync("mlflow")) == []
    assert not any(faults.values())
    refused, again, _ = (request for request in proxy.requests if b"odd/nan" in request.body)
    assert again.time - refused.time >= 1
    run = whole_run(each_server, trial)
    assert run.history("odd/nan") == [(2, "NaN"), (3, "NaN"), (4, "NaN")]
    assert set(run.params) == {"lr", "model/layers", "optimizer"}


REFUSED = Answer(400, body=b'{"error_code": "INVALID_PARAMETER_VALUE", "message": "not that"}')


def test_an_item_that_the_server_refuses_holds_up_no_other(server, tmp_path):
    def rule(request):
        return REFUSED if b'"attempt"' in request.body or b"optimizer" in request.body else None

    with Proxy(server, rule) as proxy:
        trial = tracked(tmp_path, proxy.uri)
        untracked_run(trial)
        param, metric = warnings(trial.sync("mlflow"))
    assert 'goes without "optimizer"' in param
    assert 'goes without "attempt"' in metric
    assert set(whole_run(server, trial).params) == {"lr", "model/layers"}


def test_a_server_that_refuses_everything_gets_it_all_later(server, tmp_path):
    with Proxy(server, lambda r: REFUSED if r.path.endswith("log-batch") else None) as proxy:
        trial = tracked(tmp_path, proxy.uri)
        untracked_run(trial)
        assert trial.sync("mlflow").code == 1
    assert warnings(trial.sync("mlflow", "--uri", server.uri)) == []
    assert len(whole_run(server, trial).params) == 3


def test_a_server_that_is_too_old_is_named(server, tmp_path):
    old = Answer(200, body=b"2.0.1")
    with Proxy(server, lambda request: old if request.path == "/version" else None) as proxy:
        (warning,) = warnings(tracked(tmp_path, proxy.uri, **SHORT).run())
    assert "runs MLflow 2.0.1, and the oldest that Baton supports is 2.3" in warning


def test_a_silent_server_is_asked_again(server, tmp_path):
    faults = [HANG]
    with Proxy(server, lambda _: faults.pop() if faults else None) as proxy:
        trial = tracked(tmp_path, proxy.uri, {"MLFLOW_HTTP_REQUEST_TIMEOUT": 3})
        untracked_run(trial)
        assert trial.sync("mlflow").code == 0
    assert proxy.requests[0].path == proxy.requests[1].path
    whole_run(server, trial)


def test_odd_values_and_keys_and_a_changed_param_lose_nothing(server, tmp_path):
    trial = tracked(tmp_path, server.uri, odd=1, wide=5000, save_every=10)
    for steps, lr in [(10, 0.1), (20, 0.5), (30, 0.5), (40, 0.1)]:
        assert warnings(trial.run(steps=steps, lr=lr)) == []
    run = whole_run(server, trial, 40)

    most = sys.float_info.max
    for key, value in {"nan": "NaN", "plus": most, "minus": -most, "flag": 1}.items():
        assert run.history(f"odd/{key}") == [(n, value) for n in (2, 3, 4)]
    assert run.tags["odd/text"] == "<b>*phase*</b> 4"
    assert [run.latest[f"wide/{i}"] for i in range(5000)] == list(range(5000))
    renamed = [key for key in run.latest if re.search("--[0-9a-f]{10}$", key)]
    likenesses = ["_lead", "a_.._b", "a__b", "acc_1", "acc_1", "f1_macro_", "k" * 228]
    assert sorted(key[:-12] for key in renamed) == likenesses
    for key in [*renamed, "größe", "_step", "iteration"]:
        assert run.history(key) == [(2, 2), (3, 3), (4, 4)]
    changes = {key: value for key, value in run.params.items() if key.startswith("lr")}
    assert changes == {"lr": "0.1", "lr--v2": "0.5", "lr--v3": "0.1"}


def test_keys_that_a_store_confuses_and_long_texts(each_server, tmp_path):
    trial = tracked(tmp_path, each_server.uri)
    untracked_run(trial)
    numbers = {"Top": 1, "top": 2, "f1": 3, "f1/cat": 4, "iou/dog": 5}
    texts = {f"note/{i}": '"é' * 4000 for i in range(120)} | {"mlflow.runName": "other"}
    journal = trial.trial_dir / "metrics.jsonl"
    lines = [json.loads(line) for line in journal.read_text().splitlines()]
    lines[0]["metrics"] |= numbers | texts
    lines[1]["metrics"] |= numbers | {"iou": 6}
    journal.write_text("".join(json.dumps(line) + "\n" for line in lines))

    assert warnings(trial.sync("mlflow")) == []
    run = whole_run(each_server, trial)
    added = [key for key in run.latest if key.lower().startswith(("top", "f1", "iou"))]
    expected = [[(1, value), (2, value)] for value in numbers.values()] + [[(2, 6)]]
    assert sorted(map(run.history, added)) == expected
    assert len({key.lower() for key in added}) == len(added)
    assert {run.tags[f"note/{i}"] for i in range(120)} == {'"é' * 2665 + '"...'}
    assert run.info["run_name"] == "main"


def test_a_second_server_and_a_deleted_run_get_everything(server, file_server, tmp_path):
    trial = tracked(tmp_path, server.uri, **SHORT)
    assert warnings(trial.run()) == []
    assert trial.sync("mlflow", "--uri", file_server.uri).code == 0
    whole_run(file_server, trial)

    deleted = whole_run(server, trial).id
    server.post("runs/delete", run_id=deleted)
    assert trial.sync("mlflow").code == 0
    assert whole_run(server, trial).id != deleted


def test_losing_the_races_to_create_leaves_one_run(server, tmp_path):
    winner = {}

    def get_there_first(request):
        if request.path.endswith("experiments/create"):
            server.post("experiments/create", name="test")
        if request.path.endswith("runs/create"):
            body = json.loads(request.body)
            for tag in body["tags"]:
                if tag["key"] == "baton.created":
                    tag["value"] = f"{float(tag['value']) - 1:.6f}"
            winner.update(server.post("runs/create", **body)["run"]["info"])

    assert tracked(tmp_path / "earlier", server.uri, **SHORT).run().code == 0
    server.retire_experiment()
    with Proxy(server, get_there_first) as proxy:
        trial = tracked(tmp_path, proxy.uri, **SHORT)
        assert warnings(trial.run()) == []
    assert any(request.path.endswith("experiments/create") for request in proxy.requests)
    assert whole_run(server, trial).id == winner["run_id"]


def test_a_deleted_experiment_is_refused(server, tmp_path):
    trial = tracked(tmp_path, server.uri, **SHORT)
    assert trial.run().code == 0
    experiment = server.experiment_id()
    server.post("experiments/delete", experiment_id=experiment)
    try:
        assert "mlflow experiments restore" in error_line(trial.sync("mlflow"))
    finally:
        server.post("experiments/restore", experiment_id=experiment)


def test_the_status_follows_the_attempts(server, tmp_path):
    trial = tracked(tmp_path, server.uri, **SHORT)
    assert trial.run(throw_at=15).code == 1
    run = server.run_of(trial.trial_dir)
    assert run.info["status"] == "FAILED"
    assert "the loss exploded" in run.tags["baton.error"]

    with trial.start(steps=10**6, step_ms=50) as job:
        job.wait_until(lambda: server.run_of(trial.trial_dir).info["status"] == "RUNNING")
        job.signal(signal.SIGUSR1)
        assert job.wait().code == 75
    assert trial.sync("mlflow").code == 0
    run = server.run_of(trial.trial_dir)
    assert (run.info["status"], run.tags["baton.status"]) == ("KILLED", "preempted")
    assert not run.tags["baton.error"]
    assert int(run.info["end_time"]) > int(run.info["start_time"])


@pytest.mark.parametrize("way", ["basic", "token", "uri"])
def test_credentials_reach_the_server_and_nothing_else(server, tmp_path, way):
    basic = "Basic " + base64.b64encode(f"me:{SECRET}/@".encode()).decode()
    expected = f"Bearer {SECRET}" if way == "token" else basic
    env = {
        "basic": {"MLFLOW_TRACKING_USERNAME": "me", "MLFLOW_TRACKING_PASSWORD": f"{SECRET}/@"},
        "token": {"MLFLOW_TRACKING_TOKEN": SECRET},
    }.get(way)
    echo = json.dumps({"error_code": "BAD", "message": f"who is {SECRET}/@?"}).encode()

    with Proxy(server, lambda _: Answer(401, body=echo)) as proxy, Proxy(server) as elsewhere:
        uri = proxy.uri.replace("//", f"//me:{SECRET}%2F%40@") if way == "uri" else proxy.uri
        trial = tracked(tmp_path, uri, env, **SHORT)
        refused = trial.run()
        (warning,) = warnings(refused)
        assert "MLFLOW_TRACKING_TOKEN" in warning

        proxy.rule = lambda _: Answer(400, body=echo)
        echoed = trial.sync("mlflow")
        assert "who is ***" in error_line(echoed, 1)

        proxy.rule = lambda request: Answer(307, {"Location": elsewhere.uri + request.path})
        redirected = trial.sync("mlflow")
        assert "no redirect" in error_line(redirected)
        assert elsewhere.requests == []

        proxy.rule = lambda _: None
        admitted = trial.sync("mlflow")
    assert {request.headers["Authorization"] for request in proxy.requests} == {expected}
    assert SECRET not in str(whole_run(server, trial).tags)
    assert_no_secret(trial, refused, echoed, redirected, admitted)


def test_tls(server, tmp_path):
    ours, theirs = self_signed(tmp_path, "client"), self_signed(tmp_path, "server")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(theirs)
    with Proxy(server, tls=tls) as proxy:

        def sync(**variables):
            env = {f"MLFLOW_TRACKING_{name}": value for name, value in variables.items()}
            return tracked(tmp_path, proxy.uri, env).sync("mlflow")

        trial = tracked(tmp_path, proxy.uri)
        untracked_run(trial)
        assert "cannot trust" in error_line(sync())
        assert "cannot trust" in error_line(sync(SERVER_CERT_PATH=ours))
        assert proxy.requests == []
        assert sync(SERVER_CERT_PATH=theirs).code == 0
        whole_run(server, trial)
        assert sync(INSECURE_TLS="true").code == 0

        tls.verify_mode = ssl.CERT_REQUIRED
        tls.load_verify_locations(ours)
        assert sync(SERVER_CERT_PATH=theirs).code == 1
        assert sync(SERVER_CERT_PATH=theirs, CLIENT_CERT_PATH=ours).code == 0


@pytest.mark.usefixtures("tracker_software")
@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        ("URI", "", "Set MLFLOW_TRACKING_URI"),
        ("URI", "./mlruns", "must start with http"),
        ("URI", f"postgresql://me:{SECRET}@localhost/mlflow", "must start with http"),
        ("URI", f"http://localhost:1/{SECRET}@localhost", "Percent-encode"),
        ("TOKEN", f"{SECRET}\n", "line break"),
        ("INSECURE_TLS", "maybe", "not true or false"),
        ("SERVER_CERT_PATH", "no-such.pem", "cannot be read"),
    ],
)
def test_bad_settings_are_explained(tmp_path, name, value, says):
    uri = f"http://127.0.0.1:{free_port()}"
    trial = tracked(tmp_path, uri, {f"MLFLOW_TRACKING_{name}": value}, **SHORT)
    trained, synced = trial.run(), trial.sync("mlflow")
    (warning,) = warnings(trained)
    assert says in warning
    assert says in error_line(synced)
    assert_no_secret(trial, trained, synced)


def assert_has_images(run, trial):
    expected = {
        (key, str(line["iteration"]), end): (trial.trial_dir / image["file"]).read_bytes()
        for line in read_journal(trial.trial_dir)
        for key, image in line.get("media", {}).items()
        for end in ("", "+compressed")
    }
    pattern = r"images/(\w+)\+step\+(\d+)\+timestamp\+\d+\+baton(\+compressed)?\.png"
    images = run.artifacts("images")
    assert len(images) == 8
    assert {re.fullmatch(pattern, path).groups(""): png for path, png in images.items()} == expected
    assert run.tags["mlflow.loggedImages"] == "True"


def test_images_and_the_best_checkpoint_are_uploaded_once(server, tmp_path):
    with Proxy(server) as proxy:
        trial = tracked(tmp_path, proxy.uri, upload=1, images=10, **SHORT)
        assert warnings(trial.run()) == []
        proxy.requests.clear()
        assert trial.sync("mlflow", "--upload-best-checkpoint").code == 0
        assert proxy.writes() == []
    run = whole_run(server, trial)
    assert_has_images(run, trial)
    state = "checkpoints/checkpoint_000020/state.h5"
    assert run.artifacts("checkpoints") == {state: (trial.trial_dir / state).read_bytes()}
    assert run.tags["baton.best_checkpoint"] == "checkpoints/checkpoint_000020"


def test_a_broken_artifact_store_holds_up_no_metric(file_server, tmp_path):
    with Proxy(file_server, lambda r: Answer(500) if "-artifacts/" in r.path else None) as proxy:
        trial = tracked(tmp_path, proxy.uri, images=10, **SHORT)
        (warning,) = warnings(trial.run())
    assert "artifact" in warning
    assert whole_run(file_server, trial).artifacts("images") == {}
    assert trial.sync("mlflow", "--uri", file_server.uri).code == 0
    assert_has_images(whole_run(file_server, trial), trial)


def test_artifacts_that_the_server_does_not_serve_cost_one_warning(server, tmp_path):
    assert tracked(tmp_path / "earlier", server.uri, **SHORT).run().code == 0
    server.retire_experiment()
    server.post("experiments/create", name="test", artifact_location=str(tmp_path / "direct"))
    try:
        trial = tracked(tmp_path, server.uri, upload=1, images=10, **SHORT)
        (warning,) = warnings(trial.run())
        assert "--serve-artifacts" in warning
        whole_run(server, trial)
    finally:
        server.retire_experiment()


def test_reports_that_share_a_step_and_late_scores_arrive_once(each_server, tmp_path):
    def lose_each_answer_once(request):
        is_new = b'"metrics"' in request.body and request.body not in seen
        seen.add(request.body)
        return LOSE if is_new else None

    seen = set()
    with Proxy(each_server, lose_each_answer_once) as proxy:
        trial = tracked(tmp_path, proxy.uri)
        trial.run_with_steps(10)
        trial.score(10, -1, "train_loss")  # The next report has this step and key too.
        assert warnings(trial.sync("mlflow")) == []
        trial.run_with_steps(30)
        for iteration, value in [(30, 3), (20, 2), (20, 1)]:
            trial.score(iteration, value, attempt=2)
        assert warnings(trial.sync("mlflow")) == []
        trial.score(10, 4)
        assert warnings(trial.sync("mlflow")) == []

        # As after a crash before the progress was recorded.
        run = each_server.run_of(trial.trial_dir)
        for key in ("baton.last_report", "baton.iteration"):
            each_server.post("runs/delete-tag", run_id=run.id, key=key)
        assert "sent 30 reports" in trial.sync("mlflow").stdout

    run = each_server.run_of(trial.trial_dir)
    losses = [(step_of(n), 1 / n) for n in range(1, 31)]
    assert sorted(run.history("train/loss")) == sorted([*losses, (150, -1)])
    assert sorted(run.history("attempt")) == [(step_of(n), 1) for n in range(1, 31)]
    assert sorted(run.history("val")) == [(150, 4), (300, 1), (300, 2), (500, 3)]
    assert run.info["status"] == "FINISHED"


def test_the_later_value_at_a_step_is_the_latest(server, tmp_path):
    trial = tracked(tmp_path, server.uri)
    trial.run_with_steps(20)
    trial.score(20, 2)
    trial.score(20, 1)
    assert warnings(trial.sync("mlflow")) == []
    latest = server.run_of(trial.trial_dir).latest
    assert (latest["train/loss"], latest["val"]) == (1 / 20, 1)


def test_the_last_scores_go_to_the_jobs_server_with_no_other_servers_token(server, tmp_path):
    with Proxy(server) as proxy, Proxy(server) as other:
        trial = tracked(tmp_path, proxy.uri, **SHORT)
        assert warnings(trial.run()) == []
        assert trial.sync("mlflow", "--uri", other.uri).code == 0
        other.requests.clear()
        trial.score(20, 0.5)
        assert trial.send_scores(MLFLOW_TRACKING_URI=other.uri, MLFLOW_TRACKING_TOKEN=SECRET) == ""
        assert whole_run(server, trial).history("val") == [(20, 0.5)]
        assert other.requests == []
        assert not any("Authorization" in request.headers for request in proxy.requests)

        proxy.rule = lambda _: Answer(401)
        command = f"baton sync {trial.trial_dir} --to mlflow --uri {proxy.uri}"
        assert command in trial.send_scores(MLFLOW_TRACKING_URI="")
