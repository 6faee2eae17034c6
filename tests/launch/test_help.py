"""Help, errors, colour, and completion in real shells."""

import contextlib
import os
import pty
import re
import select
import shutil
import subprocess

import pytest

from support.command import baton, error_line
from support.job import run
from support.paths import BUILD_DIR, SOURCE_DIR, program

SAMPLE = SOURCE_DIR / "tests/data/format-1/test/main"


@contextlib.contextmanager
def on_terminal(command, **options):
    """Yields the other end of the program's terminal."""
    ours, theirs = pty.openpty()
    options["env"] = {"PATH": os.environ["PATH"], "TERM": "xterm"} | options.get("env", {})
    with subprocess.Popen(command, preexec_fn=lambda: os.login_tty(theirs), **options) as process:  # noqa: PLW1509
        os.close(theirs)
        try:
            yield ours
        finally:
            process.kill()
            os.close(ours)


def read_until(terminal, pattern=r"(?!)"):
    """Stops at the end of the output, too."""
    text = ""
    while not re.search(pattern, text):
        assert select.select([terminal], [], [], 60)[0], f"it hangs after {text!r}"
        try:
            text += os.read(terminal, 65536).decode(errors="replace")
        except OSError:
            break
    return text


def commands():
    listed = baton("--help").stdout.partition("Subcommands:")[2].partition("Examples:")[0]
    return re.findall(r"^  (\w+)", listed, re.M)


def test_every_command_has_help_with_examples():
    assert {"run", "status", "rewind", "completion"} <= set(commands())
    for command in commands():
        outcome = baton(command, "--help")
        assert (outcome.code, outcome.stderr) == (0, "")
        assert f"baton {command} " in outcome.stdout.partition("Examples:\n")[2]
        assert baton("help", command) == outcome


def test_the_version_is_the_projects():
    version = re.search(
        r"project\(\w+\s+VERSION (\S+)", (SOURCE_DIR / "CMakeLists.txt").read_text()
    )
    assert baton("--version").stdout == f"baton {version[1]}\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no command was given"),
        (["stauts", "runs"], 'there is no command "stauts". Did you mean "status"?'),
        (["checkpoint"], 'Did you mean "checkpoints"?'),
        (["frobnicate"], 'there is no command "frobnicate". See "baton --help".'),
        (["--verison"], 'Did you mean "--version"?'),
        (["status", "--jsno"], 'there is no option "--jsno". Did you mean "--json"?'),
        (["status"], 'PATH is required. See "baton status --help".'),
        (["status", "runs", "--order", "up"], "{max,min}"),
        (["completion", "csh"], "{bash,zsh,fish}"),
    ],
)
def test_a_wrong_command_line_gives_one_line(words, message):
    assert message in error_line(baton(*words))


@pytest.mark.parametrize("words", [["status"], ["status", "--json"]])
def test_output_that_cannot_be_written_is_an_error(words):
    outcome = run(["sh", "-c", '"$@" >/dev/full', "sh", program("baton"), *words, SAMPLE])
    assert "standard output" in error_line(outcome, code=1)


@pytest.mark.parametrize("words", [["status", SAMPLE], ["verify", SAMPLE], ["stauts"]])
def test_colour_is_only_for_a_terminal_that_wants_it(words):
    assert "\x1b" not in baton(*words, env={"TERM": "xterm"}).output
    for env in ({}, {"NO_COLOR": "1"}, {"TERM": "dumb"}):
        with on_terminal([program("baton"), *words], env=env) as terminal:
            assert ("\x1b[" in read_until(terminal)) == (not env)


def test_json_has_no_colour_on_a_terminal():
    with on_terminal([program("baton"), "status", "--json", SAMPLE]) as terminal:
        text = read_until(terminal)
    assert '"status"' in text
    assert "\x1b" not in text


# What is typed before the tab key, and the arguments that the command then gets.
TYPED = {
    "rew": ["rewind"],
    "--vers": ["--version"],
    "status --js": ["status", "--json"],
    "status --order mi": ["status", "--order", "min"],
    "status --order=mi": ["status", "--order=min"],
    "status my": ["status", "my runs $HOME"],
    "run --max-r": ["run", "--max-restarts"],
    "run --config sett": ["run", "--config", "settings.toml"],
    "run -n 2 -- ./tr": ["run", "-n", "2", "--", "./train"],
    "completion z": ["completion", "zsh"],
}
SHELLS = {
    "bash": (["--norc"], """baton() { printf '<%s>' "$@"; echo; }"""),
    "zsh": (["-f"], """autoload compinit; compinit -uD; baton() { printf '<%s>' "$@"; echo; }"""),
    "fish": (["--no-config"], "function baton; printf '<%s>' $argv; echo; end"),
}


def completion_script(shell, folder):
    if shell == "bash":
        assert run(["cmake", "--install", BUILD_DIR / "launch", "--prefix", folder]).code == 0
        script = folder / "share/bash-completion/completions/baton"
        assert script.read_text() == baton("completion", shell).stdout
    else:
        script = folder / "script"
        script.write_text(baton("completion", shell).stdout)
    return script


@pytest.mark.parametrize("shell", SHELLS)
def test_a_real_shell_completes(tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    script = completion_script(shell, tmp_path)
    work = tmp_path / "work"
    (work / "my runs $HOME").mkdir(parents=True)
    for name in ("my file", "settings.toml", "train"):
        (work / name).touch(mode=0o755)

    flags, set_up = SHELLS[shell]
    with on_terminal([shell, *flags], cwd=work, env={"HOME": str(tmp_path)}) as terminal:
        os.write(terminal, f"{set_up}; source {script}; baton ready\n".encode())
        read_until(terminal, "<ready>")
        for typed, expected in TYPED.items():
            os.write(terminal, f"baton {typed}\t\n".encode())
            words = re.findall(r"<(.*?)/?>", read_until(terminal, r"<.*>\r\n"))
            assert words == expected


def test_the_bash_script_has_every_option_of_every_command():
    script = baton("completion", "bash").stdout
    ask = 'COMP_WORDS=(baton "$0" --) COMP_CWORD=2; _baton; echo "${COMPREPLY[@]}"'
    for command in commands():
        listed = baton(command, "--help").stdout.partition("Examples:")[0]
        names = re.findall(r"^  (?:-\w,)?(--[\w,-]+)", listed, re.M)
        options = [option for aliases in names for option in aliases.split(",")]
        assert run(["bash", "-c", script + ask, command]).stdout.split() == options
