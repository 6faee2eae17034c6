"""The example, on the real data and under real mpirun."""

import gzip
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from support.idx import idx_bytes
from support.job import Job, run
from support.paths import program
from support.png import read_png
from support.trial import checkpoints, journal_length, read_journal, read_run, read_state, series

DATA = Path("/usr/share/datasets/fashion-mnist")
STEPS_PER_EPOCH = 430  # 55,000 images in batches of 128.
# What the data set's own table of results lists for a 256-128-100 perceptron.
PUBLISHED_ACCURACY = 0.8833


def command(storage, *flags):
    return [program("baton-fashion-mnist"), "--storage", storage, *flags]


def trial_of(storage):
    return storage / "baton-fashion-mnist/main"


def final_state(storage):
    return read_state([*checkpoints(trial_of(storage)).values()][-1])


def weights(storage):
    state = final_state(storage)
    return {name: state[name].tobytes() for name in state if name.startswith("model/")}


def assert_same_run(storage, other):
    """The same state to the bit, the same reports each once, and the same checkpoints kept."""
    state, other_state = final_state(storage), final_state(other)
    assert "model/layer1/weights" in state
    assert state.keys() == other_state.keys()
    assert [name for name in state if state[name].tobytes() != other_state[name].tobytes()] == []

    journal, other_journal = read_journal(trial_of(storage)), read_journal(trial_of(other))
    assert [line["iteration"] for line in journal] == list(range(1, len(other_journal) + 1))
    assert [line["metrics"] for line in journal] == [line["metrics"] for line in other_journal]
    assert checkpoints(trial_of(storage)).keys() == checkpoints(trial_of(other)).keys()


def load(part):
    def read(name, header):
        return np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, offset=header)

    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    return images, read(f"{part}-labels-idx1-ubyte.gz", 8)


@pytest.fixture(scope="module")
def two_epochs(tmp_path_factory):
    storage = tmp_path_factory.mktemp("unbroken")
    assert run(command(storage, "--epochs", 2), ranks=2, timeout=180).code == 0
    return storage


@pytest.fixture(scope="module")
def small_data(tmp_path_factory):
    """Not gzipped. After the 5,000 that are held out, an epoch's last batch has two images."""
    folder = tmp_path_factory.mktemp("small")
    for part, count in (("train", 5000 + 3 * 128 + 2), ("t10k", 501)):
        images, labels = load(part)
        (folder / f"{part}-images-idx3-ubyte").write_bytes(idx_bytes(images[:count]))
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(idx_bytes(labels[:count]))
    return folder


def test_default_flags_reach_the_published_accuracy(tmp_path):
    outcome = run([program("baton-fashion-mnist")], ranks=2, cwd=tmp_path, timeout=600)
    assert outcome.code == 0
    assert outcome.stderr == ""
    storage = tmp_path / "runs"
    reported = series(trial_of(storage), "eval/accuracy")
    assert reported[-1] >= PUBLISHED_ACCURACY
    assert outcome.stdout.count("eval/accuracy") == len(reported)

    # The figure is true of the stored weights, on all of the test images.
    images, labels = load("t10k")
    assert len(labels) == 10_000
    state = final_state(storage)
    values = (images.reshape(-1, 784) - 72.9) / 90
    for layer, width in enumerate((256, 128, 100, 10), start=1):
        logits = values @ state[f"model/layer{layer}/weights"] + state[f"model/layer{layer}/biases"]
        assert logits.shape[1] == width
        values = logits.clip(min=0)
    assert np.mean(logits.argmax(axis=1) == labels) == pytest.approx(reported[-1], abs=2.5e-4)

    # The held-out images alone choose the best checkpoint.
    _, best = max(
        (line["metrics"].get("valid/accuracy", 0), line["iteration"])
        for line in read_journal(trial_of(storage))
    )
    assert checkpoints(trial_of(storage))[best].name in outcome.stdout.splitlines()[-1]


@pytest.mark.parametrize(("victim", "step"), [(0, 300), (1, STEPS_PER_EPOCH + 120)])
def test_a_run_killed_in_mid_epoch_ends_as_an_unbroken_one(tmp_path, two_epochs, victim, step):
    trial = trial_of(tmp_path)
    with Job(command(tmp_path, "--epochs", 2), ranks=2, timeout=180) as job:
        job.wait_until(lambda: checkpoints(trial) and journal_length(trial) >= step)
        job.signal_rank(victim, signal.SIGKILL)
        assert job.wait().code == 128 + signal.SIGKILL
    saved = max(checkpoints(trial))
    assert saved < 2 * STEPS_PER_EPOCH

    assert run(command(tmp_path, "--epochs", 2), ranks=2, timeout=180).code == 0
    assert_same_run(tmp_path, two_epochs)
    attempts = [line["attempt"] for line in read_journal(trial)]
    start = read_run(trial)["attempts"][1]["start_iteration"]
    assert start >= saved  # A recovery point may be newer.
    assert attempts == [1] * start + [2] * (journal_length(trial_of(two_epochs)) - start)


@pytest.mark.parametrize("lines", [1, 250, STEPS_PER_EPOCH])
def test_a_run_stopped_at_any_step_has_the_series_of_an_unbroken_one(tmp_path, two_epochs, lines):
    trial = trial_of(tmp_path)
    with Job(command(tmp_path, "--epochs", 2), ranks=2, timeout=180) as job:
        job.wait_until(lambda: journal_length(trial) >= lines)
        job.signal_rank(1, signal.SIGUSR1)
        assert job.wait().code == 75
    assert run(command(tmp_path, "--epochs", 2), ranks=2, timeout=180).code == 0

    steps = 2 * STEPS_PER_EPOCH
    counts = {"train/loss": steps, "train/loss/window": steps, "lr": steps, "eval/accuracy": 2}
    for key, count in counts.items():
        assert len(series(trial, key)) == count
        assert series(trial, key) == series(trial_of(two_epochs), key)
    assert weights(tmp_path) == weights(two_epochs)


def test_more_epochs_extend_a_finished_run(tmp_path, two_epochs):
    for epochs in (1, 2):
        assert run(command(tmp_path, "--epochs", epochs), ranks=2, timeout=180).code == 0
    assert_same_run(tmp_path, two_epochs)
    assert read_journal(trial_of(tmp_path))[0]["attempt"] == 1


def test_each_evaluation_shows_held_out_images_beside_ones_of_another_class(tmp_path, small_data):
    assert run(command(tmp_path, "--data", small_data, "--epochs", 2), ranks=2).code == 0
    images, labels = (part[3 * 128 + 2 :][:500] for part in load("train"))
    label_of = {image.tobytes(): label for image, label in zip(images, labels, strict=True)}

    trial = trial_of(tmp_path)
    lines = [line for line in read_journal(trial) if "media" in line]
    assert ["valid/accuracy" in line["metrics"] for line in lines] == [True, True]
    for line in lines:
        rows = line["media"]["valid/mistakes"]["rows"]
        assert len(rows) == 4
        for row in rows:
            shown, chosen = (label_of[read_png(trial / file).tobytes()] for file in row)
            assert shown != chosen


def test_a_finished_run_only_names_its_best_checkpoint_again(tmp_path, small_data):
    first, second = (run(command(tmp_path, "--data", small_data, "--epochs", 1)) for _ in range(2))
    assert (first.code, second.code) == (0, 0)
    assert second.stdout.splitlines()[-1] == first.stdout.splitlines()[-1]
    assert journal_length(trial_of(tmp_path)) == 5  # Four steps and an evaluation.
    assert read_run(trial_of(tmp_path))["status"] == "finished"


@pytest.mark.parametrize("ranks", [3, 4, "3,1"])
def test_more_ranks_train_the_same_model_even_if_some_get_no_images(tmp_path, small_data, ranks):
    flags = ["--data", small_data, "--epochs", 2]
    assert run(command(tmp_path / "one", *flags), ranks=1).code == 0
    assert run(command(tmp_path / "many", *flags), ranks=ranks).code == 0
    # Only the order of the sums differs.
    for key, tolerance in (("train/loss", 1e-3), ("eval/accuracy", 5e-3)):
        expected = series(trial_of(tmp_path / "one"), key)
        assert series(trial_of(tmp_path / "many"), key) == pytest.approx(expected, abs=tolerance)


def test_reproducible_weights_do_not_depend_on_the_ranks_of_any_attempt(tmp_path, small_data):
    def in_turn(storage, *flags):
        for epochs, ranks in enumerate([1, 3, 2, 5], start=1):
            words = command(storage, "--data", small_data, "--epochs", epochs, *flags)
            assert run(words, ranks=ranks).code == 0
        return weights(storage)

    def alone(storage, *flags):
        assert run(command(storage, "--data", small_data, "--epochs", 4, *flags)).code == 0
        return weights(storage)

    assert in_turn(tmp_path / "a", "--reproducible") == alone(tmp_path / "b", "--reproducible")
    assert in_turn(tmp_path / "c") != alone(tmp_path / "d"), "the flag would not be needed"


def refusal(words):
    """Runs on 3 ranks, checks that each exits with 2, and returns what they printed."""
    outcome = run(["sh", "-c", '"$@"; echo "exit $?"', "sh", *words], ranks=3)
    lines = [line for line in outcome.stdout.splitlines() if not line.startswith("epoch ")]
    assert lines == ["exit 2"] * 3
    return outcome.stderr


@pytest.mark.parametrize(
    "flags",
    [
        ["--epoch", "3"],
        ["--epochs", "0"],
        ["--epochs", "many"],
        ["--epochs", "99999999999"],
        ["--checkpoint-every", "0"],
        ["--checkpoint-every", "1.5"],
    ],
    ids=" ".join,
)
def test_a_bad_flag_is_named_once(tmp_path, flags):
    assert refusal(command(tmp_path, *flags)).count(flags[0]) == 1
    assert list(tmp_path.iterdir()) == []


def test_help_is_printed_once():
    outcome = run([program("baton-fashion-mnist"), "--help"], ranks=2)
    assert outcome.code == 0
    assert outcome.stdout.count("--checkpoint-every") == 1


def test_a_missing_data_file_is_named_once(tmp_path, small_data):
    data = shutil.copytree(small_data, tmp_path / "data")
    (data / "t10k-labels-idx1-ubyte").unlink()
    assert refusal(command(tmp_path, "--data", data)).count("t10k-labels-idx1-ubyte") == 1


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_cut_data_file_is_named_once(tmp_path, small_data, suffix):
    data = shutil.copytree(small_data, tmp_path / "data")
    images = data / "t10k-images-idx3-ubyte"
    whole = gzip.compress(images.read_bytes()) if suffix else images.read_bytes()
    images.unlink()
    images.with_suffix(suffix).write_bytes(whole[: len(whole) // 2])
    assert refusal(command(tmp_path, "--data", data)).count(images.name + suffix) == 1


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("t10k-labels-idx1-ubyte", np.uint8([0] * 500 + [10])),
        ("t10k-images-idx3-ubyte", np.zeros((501, 14, 14), np.uint8)),
    ],
    ids=["label", "size"],
)
def test_data_of_another_kind_is_refused(tmp_path, small_data, name, values):
    data = shutil.copytree(small_data, tmp_path / "data")
    (data / name).write_bytes(idx_bytes(values))
    assert refusal(command(tmp_path, "--data", data)).count("28 by 28") == 1


def test_an_unwritable_storage_folder_is_named_once(tmp_path, small_data):
    storage = tmp_path / "read-only"
    storage.mkdir(mode=0o555)
    # Root may write anywhere until it gives that up.
    humble = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    message = refusal(
        (humble if os.geteuid() == 0 else []) + command(storage, "--data", small_data)
    )
    assert message.count("Permission denied") == 1
    assert str(storage) in message
