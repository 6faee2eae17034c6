"""baton report: the file that it writes, and what real Chromium makes of it."""

import base64
import json
import math
import re
import signal
import struct
import zlib

import pytest

from support.command import baton, contents, error_line, status
from support.job import Job, run
from support.made_up import attempt, write_trial
from support.page import Browser, parse_page
from support.paths import program
from support.trainee import ENDLESS, Trainee
from support.trial import checkpoints, journal_length, series


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """Saved at 100, killed at 150, and resumed to 200."""
    storage = tmp_path_factory.mktemp("runs")
    command = [program("tracked"), f"storage={storage}", "trial=main", "images=50"]
    assert run([*command, "kill_at=150"]).code != 0
    assert run([*command, "attempt=2"]).code == 0
    return storage / "test/main"


def report(path, *words):
    outcome = baton("report", path, *words)
    assert (outcome.code, outcome.stdout) == (0, f"{path}/report.html\n")
    return parse_page((path / "report.html").read_text())


def charts(page):
    return {chart.all("figcaption")[0].text: chart for chart in page.all(".chart")}


def buckets(page, key):
    ((_, _, found),) = json.loads(charts(page)[key].attributes["data-curves"])
    return found


def table(page, first_heading):
    """Its rows, each by heading."""
    found = next(each for each in page.all("table") if each.texts("th")[0] == first_heading)
    rows = found.all("tr")[1:]
    return [dict(zip(found.texts("th"), row.texts("td"), strict=False)) for row in rows]


def tiles(page):
    return {tile.texts("dt")[0]: tile.texts("dd") for tile in page.all(".tiles")[0].all("div")}


def shares(page):
    found = (re.match(r"(.+) ([\d.]+)%", text) for text in page.all(".timeline")[0].texts("li"))
    return {match[1]: float(match[2]) for match in found}


def write_journal(trial, lines):
    (trial / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def line(iteration, time=0, number=1, **more):
    return {"iteration": iteration, "time": time, "attempt": number, "metrics": {}} | more


def png(padding=0):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    head = b"IHDR" + struct.pack(">IIBBBBB", 2, 1, 8, 0, 0, 0, 0)
    parts = [head, b"tEXtk\0" + b"x" * padding, b"IDAT" + zlib.compress(b"\0\0\xff"), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def test_a_resumed_run_has_one_curve_and_agrees_with_status(resumed):
    before = contents(resumed)
    page, told = report(resumed), status(resumed)
    after = contents(resumed)
    assert after.keys() - before.keys() <= {resumed / "report.html"}
    assert all(after[path] == before[path] for path in before if path.name != "report.html")

    assert buckets(page, "attempt") == [[i, 1 if i <= 100 else 2] for i in range(1, 201)]
    assert [value for _, value in buckets(page, "train_loss")] == pytest.approx(
        series(resumed, "train_loss")
    )
    assert tiles(page)["status"] == ["finished", "2 attempts"]
    assert tiles(page)["lowest train_loss"] == ["0.005", "checkpoint_000200"]
    assert tiles(page)["goodput"][0] == f"{100 * told['goodput']:.1f}%"
    assert shares(page)["kept training"] == pytest.approx(100 * told["goodput"], abs=0.051)
    assert [(row["from"], row["to"], row["status"]) for row in table(page, "attempt")] == [
        ("0", "150", "dead"),
        ("100", "200", "finished"),
    ]
    assert page.texts("h3") == ["train", "eval", "no prefix"]
    assert [picture.texts("figcaption") for picture in page.all(".picture")] == [
        ["predictions iteration 200"],
        ["sample iteration 200"],
    ]
    assert len(page.all("img")) == 2
    assert "Columns: truth, reconstruction" in page.text
    assert [row[""] for row in table(page, "checkpoint")] == ["", "★ best, latest"]
    assert {"param": "optimizer", "value": "adam"} in table(page, "param")


def test_the_time_is_split_by_what_became_of_it(tmp_path):
    killed = attempt(1, 0, 50, "failed") | {"end_iteration": 3}
    finished = attempt(2, 70, 100) | {"start_iteration": 2, "end_iteration": 4}
    trial = write_trial(tmp_path / "t", attempts=[killed, finished])
    write_journal(trial, [line(1, 5), line(2, 35), line(3, 73, 2), line(4, 98, 2)])
    assert shares(report(trial)) == {
        "kept training": 55,
        "lost work": 15,
        "starting and ending": 10,
        "between attempts": 20,
    }


def test_a_live_run_is_drawn_up_to_its_summary(tmp_path):
    trainee = Trainee(tmp_path)
    with Job(trainee.command(steps=ENDLESS, step_ms=5)) as job:
        job.wait_until(lambda: journal_length(trainee.trial_dir) > 20)
        page = report(trainee.trial_dir)
        assert tiles(page)["status"][0] == "running"
        last = buckets(page, "score")[-1]
        assert last[0 if len(last) == 2 else 1] == int(tiles(page)["step"][0])
        job.signal(signal.SIGUSR1)
        assert job.wait().code == 75


def test_buckets_keep_spikes_and_what_is_not_finite(tmp_path):
    values = [math.sin(i) for i in range(20_000)]
    values[7], values[12_345], values[15_000] = -1e6, 1e6, "NaN"
    trial = write_trial(tmp_path / "t", metrics=[{"x": value} for value in values])
    found = buckets(report(trial), "x")
    assert 256 <= len(found) <= 512
    assert [i for first, last, *_ in found for i in range(first, last + 1)] == [*range(1, 20_001)]
    for first, last, odd, *summary in found:
        finite = [value for value in values[first - 1 : last] if value != "NaN"]
        assert odd == last - first + 1 - len(finite)
        assert summary == pytest.approx([sum(finite) / len(finite), min(finite), max(finite)])


def test_any_spelling_of_a_line_gives_the_same_curves(tmp_path):
    metrics = {"größe": -2.5e-7, "n": 3, "yes": True, "no": False, "text": "a, b}}", "x": "NaN"}
    metrics |= {"up": "Infinity", "down": "-Infinity"}
    trial = write_trial(tmp_path / "t")
    styles = [{"ensure_ascii": False}, {}, {"separators": (",", ":")}, {"sort_keys": True}]
    lines = (json.dumps(line(i, metrics=metrics), **s) + "\n" for i, s in enumerate(styles, 1))
    (trial / "metrics.jsonl").write_text("".join(lines))
    page = report(trial)
    assert set(charts(page)) == set(metrics) - {"text"}
    for key in ("größe", "n", "yes", "no"):
        assert buckets(page, key) == [[i, metrics[key]] for i in (1, 2, 3, 4)]
    for key in ("x", "up", "down"):
        assert buckets(page, key) == [[i, i, 1] for i in (1, 2, 3, 4)]
    assert {"metric": "text", "iteration": "4", "value": "a, b}}"} in table(page, "metric")


def test_damaged_lines_are_counted_and_cost_no_others(tmp_path):
    trial = write_trial(tmp_path / "t", metrics=[{"x": i} for i in range(1, 8)])
    lines = (trial / "metrics.jsonl").read_text().splitlines(keepends=True)
    lines[1] = "\0" * 50 + "\n"
    lines[2] = lines[2].replace('"x": 3', '"x": inf')
    lines[3] = lines[3].replace('"iteration": 4', '"iteration": 4000')
    (trial / "metrics.jsonl").write_text("".join(lines) + '{"iteration": 8, "ti')
    page = report(trial)
    assert buckets(page, "x") == [[i, i] for i in (1, 5, 6, 7)]
    assert page.texts(".alert")[0] == 'Passed over 3 damaged lines in the journal of "t".'


def test_of_thousands_of_metrics_each_group_gets_its_turn(tmp_path):
    wide = {f"grad/{i}": i for i in range(5000)} | {"train/loss": 1, "valid/loss": 2}
    trial = write_trial(tmp_path / "t", metrics=[wide] * 3)
    page = report(trial)
    assert len(charts(page)) == 100
    assert {"train/loss", "valid/loss"} <= set(charts(page))
    assert page.texts("h3") == ["grad", "train", "valid"]
    assert "Showing 100 of 5002 metrics." in page.text
    assert (trial / "report.html").stat().st_size < 100_000

    page = report(trial, "--metric", "grad/499?", "--metric", "train/*")
    assert set(charts(page)) == {"train/loss", *(f"grad/499{i}" for i in range(10))}


def test_an_experiment_has_its_trials_side_by_side(tmp_path):
    for name, rate in (("a", 0.1), ("b", 0.3), ("c", 0.2), ("broken", 0.4)):
        write_trial(tmp_path / name, params={"lr": rate, "depth": 3}, metrics=[{"loss": rate}])
    (tmp_path / "broken/run.json").write_text("{")
    page = report(tmp_path, "--sort", "loss", "--order", "min")
    rows = table(page, "trial")
    told = status(tmp_path, "--sort", "loss", "--order", "min")["trials"]
    assert [(row["trial"], row["status"]) for row in rows] == [
        (trial["trial"], trial["status"]) for trial in told
    ]
    assert [row.get("lr") for row in rows] == ["0.1", "0.2", "0.3", None]
    assert table(page, "param") == [{"param": "depth", "value": "3"}]
    assert "broken/run.json is damaged" in page.texts(".alert")[0]
    assert page.texts("button") == ["a", "c", "b"]
    assert json.loads(charts(page)["loss"].attributes["data-curves"]) == [
        [i, None, [[1, rate]]] for i, rate in enumerate((0.1, 0.2, 0.3))
    ]


def test_of_hundreds_of_trials_the_best_are_drawn(tmp_path):
    for i in range(300):
        write_trial(tmp_path / str(i), params={"i": i}, metrics=[{"score": i}])
    page = report(tmp_path, "--sort", "score", "--order", "max")
    assert len(table(page, "trial")) == 300
    assert page.texts("button") == [str(i) for i in range(299, 275, -1)]
    assert "Showing the first 24 of 300 trials." in page.text


def test_the_best_checkpoint_is_listed_however_old_and_a_damaged_one_is_named(tmp_path):
    command = [program("tracked"), f"storage={tmp_path}", "trial=main", "steps=110", "save_every=1"]
    assert run(command).code == 0
    trial = tmp_path / "test/main"
    record = json.loads((trial / "run.json").read_text())
    record["settings"]["checkpoints/order"] = "max"
    (trial / "run.json").write_text(json.dumps(record))
    (checkpoints(trial)[50] / "state.h5").write_text("damaged")
    page = report(trial)
    rows = table(page, "checkpoint")
    assert (len(rows), rows[0]["checkpoint"], rows[0][""]) == (101, "checkpoint_000001", "★ best")
    assert "Showing the best and the last 100 of 109 checkpoints." in page.text
    assert any("checkpoint_000050" in text for text in page.texts(".alert"))


def test_it_writes_where_it_is_told_and_replaces_only_a_page(tmp_path):
    trial = write_trial(tmp_path / "t", metrics=[{"x": 1}])
    before = contents(trial)
    (tmp_path / "old.html").write_text("<!DOCTYPE html>old")
    (tmp_path / "link.html").symlink_to("old.html")
    assert "no report of" in error_line(baton("report", trial, "-o", "link.html", cwd=tmp_path))
    (tmp_path / "old.html").write_text(
        baton("report", write_trial(tmp_path / "u"), "-o", "-").stdout
    )
    assert baton("report", trial, "-o", "link.html", cwd=tmp_path).code == 0
    assert buckets(parse_page((tmp_path / "old.html").read_text()), "x") == [[1, 1]]
    assert buckets(parse_page(baton("report", trial, "-o", "-").stdout), "x") == [[1, 1]]

    assert "no report of" in error_line(baton("report", trial, "-o", trial / "metrics.jsonl"))
    assert "not the name of a file" in error_line(baton("report", trial, "-o", tmp_path))
    assert "not the name of a file" in error_line(baton("report", trial, "-o", ""))
    assert "with -o" in error_line(baton("report", trial, "-o", tmp_path / "no/x.html"), code=1)
    assert "is no run" in error_line(baton("report", tmp_path / "missing"))
    assert "is a trial" in error_line(baton("report", trial, "--sort", "x"))
    assert contents(trial) == before


def test_chromium_draws_a_resumed_run_and_answers_the_mouse(resumed, browser):
    report(resumed, "--metric", "train_loss")
    chart = charts(browser.open(resumed / "report.html"))["train_loss"]
    (curve,), (resume,) = chart.all(".line"), chart.all(".resume")
    points = curve.attributes["d"].removeprefix("M").split()
    assert len(points) == 200
    assert resume.attributes["d"].startswith(f"M{points[99].split(',')[0]},")
    assert chart.texts(".best") == ["★"]
    assert chart.texts(".value") == ["0.2", "0.4", "0.6", "0.8", "1"]

    browser.point_at(".chart svg", across=0.99)
    assert browser.evaluate("document.querySelector('#readout').innerText") == "0.005 at 200"
    browser.point_at(".chart button", click=True)
    ticks = charts(browser.document())["train_loss"].texts(".value")
    assert {"0.01", "0.1", "1"} <= set(ticks)


def test_chromium_leaves_gaps_and_copes_with_any_number(tmp_path, browser):
    columns = {
        "gap": [1, 2, "NaN", 3, 4],
        "none": ["NaN", "Infinity", "-Infinity", "NaN", "NaN"],
        "huge": [1.7976931348623157e308, -1.7976931348623157e308, 0, 1, 2],
        "tiny": [5e-324, 0, 1e-323, 0, 0],
        "flat": [1e300] * 5,
        "zero": [0] * 5,
        "near": [1 + 1e-7 * i for i in range(5)],
    }
    metrics = [{key: values[i] for key, values in columns.items()} for i in range(5)]
    trial = write_trial(tmp_path / "t", metrics=metrics)
    report(trial)
    drawn = charts(browser.open(trial / "report.html"))
    assert drawn["gap"].all(".line")[0].attributes["d"].count("M") == 2
    assert drawn["gap"].all(".odd")[0].attributes["d"].count("M") == 1
    assert drawn["none"].all(".odd")[0].attributes["d"].count("M") == 5
    assert {"1.0000001", "1.0000002"} <= set(drawn["near"].texts(".value"))
    browser.evaluate("document.querySelectorAll('.chart button').forEach((b) => b.click())")
    for chart in [*drawn.values(), *charts(browser.document()).values()]:
        shapes = [path.attributes.get("d", "") for path in chart.all("path")]
        assert not re.search("NaN|Inf|undefined", " ".join(shapes + chart.texts("text")))


def test_chromium_hides_a_trial_whose_name_is_clicked(tmp_path, browser):
    for name in "ab":
        write_trial(tmp_path / name, metrics=[{"x": 1}, {"x": 2}])
    report(tmp_path)
    groups = charts(browser.open(tmp_path / "report.html"))["x"].all("g")
    assert [group.attributes["class"] for group in groups] == ["c1 d0", "c0 d0"]
    browser.point_at("#legend button", click=True)
    browser.point_at(".chart svg", across=0.99)
    assert len(charts(browser.document())["x"].all("g")) == 1
    assert browser.evaluate("document.querySelector('#readout').innerText") == "b: 2 at 2"


def test_users_text_stays_text(tmp_path, browser):
    text = "</script></title><img src=x onerror=alert(1)>\"'&lt;{0}<!--\u202e\0\n\u05d0"
    shown = text.replace("\u202e\0\n", r"\u202e\x00\n")
    name = "<img src=x onerror=alert(1)>\"'&lt;"
    failed = attempt(1, 0, 10, "failed") | {"reason": text, "hosts": [text], "job": text}
    for trial in (name, "not utf-8 \udcff"):
        metrics = [{text: 1, "said": text, "k" * 100_000: 1}] * 2
        made = write_trial(
            tmp_path / "t", params={text: trial[0]}, metrics=metrics, attempts=[failed]
        )
        made.rename(tmp_path / trial)
    for path in (tmp_path / name, tmp_path):
        report(path)
        assert (path / "report.html").stat().st_size < 50_000
        browser.open(path / "report.html")
        browser.point_at(".chart svg")
        page = browser.document()
        assert (len(page.all("script")), page.all("img")) == (1, [])
        assert shown in charts(page)
        assert table(page, "attempt")[0]["reason"] == shown
    assert shown in page.texts("th")
    assert page.texts("summary") == [name, "not utf-8 \ufffd"]
    assert name in browser.evaluate("document.querySelector('#readout').innerText")


def test_the_policy_stops_a_script_that_is_not_the_pages_own(tmp_path, browser):
    trial = write_trial(tmp_path / "t")
    report(trial)
    page = trial / "report.html"
    page.write_text(page.read_text().replace("<h1>", "<script>window.ran = 1</script><h1>"))
    with pytest.raises(AssertionError):
        browser.open(page)
    assert "Content Security Policy" in browser.events("Log.entryAdded")[0]["entry"]["text"]
    assert browser.evaluate("window.ran") is None


def test_the_latest_images_are_embedded_and_no_other_file_is(tmp_path, browser):
    trial = write_trial(tmp_path / "t")
    (trial / "media").mkdir()
    files = {"a": png(1), "b": png(2), "c": png(3), "old": png(), "big": png(3 << 20), "text": b"x"}
    for key, data in files.items():
        (trial / f"media/{key}.png").write_bytes(data)
    (tmp_path / "private.png").write_bytes(png())
    (trial / "media/link.png").symlink_to(tmp_path / "private.png")
    keys = ("a", "b", "c", "big", "text", "link", "missing")
    media = {key: {"file": f"media/{key}.png"} for key in keys}
    write_journal(trial, [line(1, media={"a": {"file": "media/old.png"}}), line(2, media=media)])
    report(trial)
    page = browser.open(trial / "report.html")
    assert {image.attributes["alt"]: image.attributes["src"] for image in page.all("img")} == {
        key: "data:image/png;base64," + base64.b64encode(files[key]).decode() for key in "abc"
    }
    assert browser.evaluate("[...document.images].map((i) => i.naturalWidth)") == [2, 2, 2]
    for why in ("larger than 2", "is no PNG", "outside the trial's folder", "no such file"):
        assert why in page.text
