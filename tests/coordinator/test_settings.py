"""Settings from a TOML file, from variables and from flags."""

import pytest

from support.job import run
from support.paths import program
from support.trainee import Trainee
from support.trial import read_run

FILE = """\
# Größe
seed = 7
hang_timeout = "1h30m"
stop_timeout = 90
time_limit = "2-00:00:00"
may_change = ["lr", "epochs"]

[checkpoints]
keep = 2
metric = "größe"
order = "min"
interval = 00:05:00
"""
FROM_FILE = {
    "seed": "7",
    "hang_timeout": 5400,
    "stop_timeout": 90,
    "step_timeout": 0,
    "time_limit": 172800,
    "checkpoints/keep": 2,
    "checkpoints/metric": "größe",
    "checkpoints/order": "min",
    "checkpoints/interval": 300,
    "checkpoints/mean_time_between_failures": 0,
    "remembered/keep": 2,
    "remembered/metric": "größe",
    "remembered/order": "min",
}


def run_with_file(tmp_path, contents, **variables):
    (tmp_path / "baton.toml").write_bytes(contents)
    env = {"BATON_CONFIG": "baton.toml"} | variables
    return run(Trainee(tmp_path).command(steps=1), env=env, cwd=tmp_path)


@pytest.mark.parametrize(
    "contents",
    [
        FILE.encode(),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        FILE.encode("cp1252"),
        FILE.rstrip().replace("\n", " \n\t").encode(),
    ],
    ids=["plain", "BOM and CRLF", "UTF-16", "Windows-1252", "stray spaces"],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, contents):
    assert run_with_file(tmp_path, contents).code == 0
    assert read_run(tmp_path / "test/main")["settings"] == FROM_FILE


def test_flags_beat_variables_which_beat_the_file_which_beats_the_code(tmp_path):
    (tmp_path / "baton.toml").write_text("seed = 2\nhang_timeout = 200\nstop_timeout = 20\n")
    flags = ["--config", tmp_path / "baton.toml", "--set", "seed=4", "--experiment", "flag"]
    code = Trainee(tmp_path).command(hang_timeout=100, stop_timeout=10, step_timeout=1000)
    env = {"BATON_SEED": 3, "BATON_HANG_TIMEOUT": "5 min", "BATON_EXPERIMENT": "variable"}
    assert run([program("baton"), "run", "-n", 2, *flags, "--", *code], env=env).code == 0

    settings = read_run(tmp_path / "flag/main")["settings"]
    keys = ["seed", "hang_timeout", "stop_timeout", "step_timeout"]
    assert [settings[key] for key in keys] == ["4", 300, 20, 1000]


def test_a_variable_beats_the_file_without_baton_run_too(tmp_path):
    variables = {"BATON_CHECKPOINTS_KEEP": "all", "BATON_ROOT": "/set/by/a/module"}
    assert run_with_file(tmp_path, FILE.encode(), **variables).code == 0
    assert "checkpoints/keep" not in read_run(tmp_path / "test/main")["settings"]


def test_rank_0s_settings_reach_hosts_that_do_not_inherit_them(tmp_path):
    only_first = 'test "$OMPI_COMM_WORLD_RANK" != 0 || export BATON_SEED=5; exec "$@"'
    trainee = Trainee(tmp_path)
    assert run(["sh", "-c", only_first, "-", *trainee.command()], ranks="1,1").code == 0
    alike = Trainee(tmp_path, "alike")
    assert run(alike.command(), ranks=2, env={"BATON_SEED": 5}).code == 0
    assert trainee.reports() == alike.reports()


@pytest.mark.parametrize(
    ("contents", "variables", "cause"),
    [
        ("\nhang_timout = 5", {}, 'line 2: "hang_timout" is not a setting. Did you mean "hang_t'),
        ("[checkpoint]\nkeep = 1", {}, 'Did you mean "checkpoints.keep"?'),
        ("[checkpoints]\nseed = 1", {}, 'Did you mean "seed"?'),
        ("colour = 1", {}, 'The settings are "storage", '),
        ("time_limit = 90s", {}, "durations need plain quotes"),
        ('time_limit = "1h30"', {}, 'line 1: time_limit: "1h30" is not a duration'),
        ("checkpoints.keep = 2.5", {}, 'is not "all" or a whole number'),
        ("trial = [1]", {}, '"trial" must be one text or number'),
        ("seed = 1\nseed = 2", {}, "line 2"),
        pytest.param("a" + ".a" * 30000 + " = 1", {}, "more than 2000 dots", id="deep"),
        pytest.param("a = " + "[" * 30000, {}, "line 1", id="nested"),
        pytest.param("#" * 70000, {}, "larger than 64 KiB", id="large"),
        ("", {"BATON_KEEP": 1}, "Did you mean BATON_CHECKPOINTS_KEEP?"),
        ("", {"BATON_STORGE": "x"}, "Did you mean BATON_STORAGE?"),
        ("", {"BATON_SEED": -1}, 'BATON_SEED: seed: "-1" is not a whole number'),
    ],
)
def test_a_bad_setting_is_refused_by_name(tmp_path, contents, variables, cause):
    outcome = run_with_file(tmp_path, contents.encode(), **variables)
    assert outcome.code == 2
    (line,) = outcome.stderr.splitlines()
    assert cause in line
    assert not (tmp_path / "test").exists()


def test_a_file_may_list_trackers_but_not_end_its_lines_with_cr(tmp_path):
    assert run_with_file(tmp_path, b'trackers = ["tensorboard"]').code == 0
    assert (tmp_path / "test/main/tensorboard").exists()
    assert "CR alone" in run_with_file(tmp_path, b'seed = 1\rtrial = "a"\r').stderr
