"""Baton as its users get it: installed, and found by a project of their own."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from support.job import run
from support.paths import BUILD_DIR, SOURCE_DIR
from support.trial import checkpoints, read_journal, read_state

HEADERS = sorted(
    str(header.relative_to(folder))
    for folder in [*SOURCE_DIR.glob("*/include"), *SOURCE_DIR.glob("*/*/include")]
    for header in folder.rglob("*.hpp")
    if not header.name.startswith("torch")  # examples/test_libtorch.py has the library for those.
)

# Values to put in a State: one that lasts, and the like of it that would dangle.
VALUES = {
    "scalar": ("number", "number + 1"),
    "vector": ("values", "std::vector<float>(3)"),
    "string": ("text", 'text + "!"'),
    "view": ("std::span{values}", "std::move(values)"),
}


def header_target(header):
    return header.replace("/", "_").removesuffix(".hpp")


def state_snippet(*values):
    calls = "".join(f'state.replicated("x", {value});' for value in values)
    return f"""#include <baton/state.hpp>
        void add(baton::State& state, [[maybe_unused]] int& number,
                 [[maybe_unused]] std::vector<float>& values, [[maybe_unused]] std::string& text)
        {{ {calls} }}"""


def cmake(*arguments):
    return run(["cmake", *arguments], timeout=300)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An install that has been moved, so that nothing can depend on where it was put."""
    folder = tmp_path_factory.mktemp("install")
    assert cmake("--install", BUILD_DIR, "--prefix", folder / "first").code == 0
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def outside(prefix, tmp_path_factory):
    """The outside project's build folder, configured."""
    folder = tmp_path_factory.mktemp("outside")
    source = shutil.copytree(Path(__file__).parent / "outside", folder / "source")
    snippets = {header_target(header): f"#include <{header}>" for header in HEADERS}
    snippets["lasting"] = state_snippet(*(lasting for lasting, _ in VALUES.values()))
    snippets |= {f"temporary_{kind}": state_snippet(pair[1]) for kind, pair in VALUES.items()}
    for name, text in snippets.items():
        (folder / f"{name}.cpp").write_text(text + "\n")

    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DSNIPPETS={folder}", "-GNinja"]
    configured = cmake("-S", source, "-B", folder / "build", *options)
    assert configured.code == 0
    assert "Warning" not in configured.output
    return folder / "build"


def test_an_outside_project_builds_the_whole_program_and_it_trains(outside, prefix, tmp_path):
    built = cmake("--build", outside, "--verbose")
    assert built.code == 0
    assert f'-I"{prefix}/include"' in built.output, "as system headers they could not warn"

    with h5py.File(tmp_path / "train.h5", "w") as file:
        file["x"] = np.tile(np.float32([2, 4]), 256)
    assert run([outside / "whole_program"], ranks=2, cwd=tmp_path).code == 0
    trial = tmp_path / "runs/fashion/main"
    journal = read_journal(trial)
    assert [line["iteration"] for line in journal] == list(range(1, 41))
    weights = read_state(checkpoints(trial)[40])["model/weights"]
    assert weights.shape == (784, 10)
    assert weights[0, 0] == pytest.approx(3, abs=0.1)

    # Alone this time. It resumes, and has nothing left to do.
    assert run([outside / "whole_program"], cwd=tmp_path).code == 0
    assert read_journal(trial) == journal


def test_every_public_header_compiles_alone(outside):
    assert "baton/baton.hpp" in HEADERS
    jobs = len(os.sched_getaffinity(0))
    assert cmake("--build", outside, "-j", jobs, "--target", *map(header_target, HEADERS)).code == 0


def test_a_state_takes_values_that_last(outside):
    assert cmake("--build", outside, "--target", "lasting").code == 0


@pytest.mark.parametrize("kind", VALUES)
def test_a_temporary_in_a_state_does_not_compile(outside, kind):
    built = cmake("--build", outside, "--target", f"temporary_{kind}")
    assert built.code != 0
    assert "Bindable" in built.output


def test_the_installed_example_finds_the_installed_library(prefix):
    example = prefix / "bin/baton-fashion-mnist"
    assert f"=> {prefix}/" in run(["ldd", example]).stdout
    assert run([example, "--help"]).code == 0


def test_only_the_tests_need_a_test_library(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("GTest", "rapidcheck")]
    configure = ["-S", SOURCE_DIR, "-B", tmp_path, "-GNinja", *hidden]
    assert cmake(*configure, "-DBUILD_TESTING=OFF").code == 0
    assert "BATON_TEST_PYTHON" not in (tmp_path / "CMakeCache.txt").read_text()

    with_tests = cmake(*configure, "-DBUILD_TESTING=ON")
    assert with_tests.code != 0
    assert "GTest" in with_tests.stderr
