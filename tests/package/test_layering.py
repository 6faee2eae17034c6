"""A module compiles against what lower modules offer, and public headers hide the dependencies."""

import functools
import json
import re
import shlex
import subprocess
from pathlib import Path, PurePosixPath

import pytest

from support.paths import BUILD_DIR, SOURCE_DIR

# The modules that each one may use, with all below them.
USES = {
    "core": [],
    "checkpoint/hdf5": ["core"],
    "checkpoint": ["checkpoint/hdf5"],
    "session/data": ["checkpoint/hdf5"],
    "session": ["checkpoint", "session/data"],
    "coordinator/trial": ["checkpoint"],
    "coordinator/trackers": ["coordinator/trial"],
    "coordinator": ["session", "coordinator/trackers"],
    "worker": ["coordinator"],
    "launch/inspect": ["coordinator/trackers", "session/data"],
    "launch": ["coordinator", "launch/inspect"],
    "python": ["launch", "worker"],
}
# Only some modules may include these. The compiler finds them all on many systems.
CONFINED = {
    "MPI": (r"mpi(-ext)?\.h", {"session"}),
    "HDF5": (r"hdf5\.h|H5.*", {"checkpoint/hdf5", "checkpoint", "session/data"}),
    "HTTP": (r"curl/.*", {"coordinator/trackers"}),
}
# The public headers that users must ask for by name, and what each may bring with it.
LIBTORCH = r"(ATen|torch)/.*|baton/detail/torch_.*"
OPT_IN = {
    "baton/mpi.hpp": r"mpi\.h",
    "baton/serialization.hpp": r"boost/.*",
    "baton/torch.hpp": LIBTORCH,
    "baton/detail/torch_optimizer.hpp": LIBTORCH,
    "baton/detail/torch_tensor.hpp": LIBTORCH,
}

PUBLIC = {
    str(header.relative_to(SOURCE_DIR / module / "include")): header
    for module in USES
    for header in (SOURCE_DIR / module / "include").rglob("*.hpp")
}
SOURCES = [
    (module, kind, file)
    for module in USES
    for kind in ("include", "internal", "src")
    for file in (SOURCE_DIR / module / kind).rglob("*.[ch]pp")
]


def reach(module):
    return {module}.union(*map(reach, USES[module]))


@functools.cache
def compiler_of(module):
    """The command that the build compiles the module with, less its files, and its folder."""
    target = f"/baton_{PurePosixPath(module).name}.dir/"
    entries = json.loads((BUILD_DIR / "compile_commands.json").read_text())
    entry = next(entry for entry in entries if target in entry["command"])
    words = shlex.split(entry["command"])
    return words[: words.index("-o")], entry["directory"]


def finds(module, header):
    command, folder = compiler_of(module)
    probe = f'#if !__has_include("{header}")\n#error\n#endif\n'
    done = subprocess.run(
        [*command, "-E", "-xc++", "-"],
        input=probe.encode(),
        cwd=folder,
        capture_output=True,
        check=False,
    )
    return done.returncode == 0


@pytest.mark.parametrize("module", USES)
def test_a_module_sees_only_its_own_headers_and_what_lower_ones_offer(module):
    seen = {Path(word[2:]) for word in compiler_of(module)[0] if word.startswith("-I")}
    offered = {
        SOURCE_DIR / each / kind for each in reach(module) for kind in ("include", "internal")
    }
    ours = {path for path in seen if SOURCE_DIR in [path, *path.parents]}
    assert SOURCE_DIR / "core/internal" in ours
    built = {path for path in ours if BUILD_DIR in path.parents}
    assert ours - built - offered <= {SOURCE_DIR / module / "src"}


@pytest.mark.parametrize(
    ("module", "header", "owner"),
    [
        ("core", "baton/state.hpp", "checkpoint"),
        ("session/data", "checkpoint/retention.hpp", "checkpoint"),
        ("session", "trial/trial.hpp", "coordinator"),
        ("coordinator/trial", "session/controller.hpp", "coordinator"),
        ("coordinator/trackers", "baton/run_config.hpp", "coordinator"),
        ("coordinator", "channel/transport.hpp", "session"),
        ("launch/inspect", "baton/session.hpp", "launch"),
    ],
)
def test_a_wrong_include_does_not_compile(module, header, owner):
    assert finds(owner, header)
    assert not finds(module, header)


def public_fault(header, included):
    if header in OPT_IN and re.fullmatch(OPT_IN[header], included):
        return None
    if included in OPT_IN:
        return "an opt-in header"
    is_standard = re.fullmatch(r"[a-z_]+", included)
    return None if is_standard or included in PUBLIC else "not public"


def fault(module, public_name, included):
    """Why a file of the module may not include that, although it would compile; None if it may."""
    if ".." in PurePosixPath(included).parts:
        return "goes around the include folders"
    for library, (pattern, modules) in CONFINED.items():
        if re.fullmatch(pattern, included) and module not in modules:
            return f"{library} is confined"
    if public_name:
        return public_fault(public_name, included)
    needs_libtorch = included == "baton/torch.hpp" or re.fullmatch(LIBTORCH, included)
    return "only users link LibTorch" if needs_libtorch else None


def test_libraries_stay_in_their_modules_and_out_of_public_headers():
    includes = [
        (module, str(file).rpartition("/include/")[2] if kind == "include" else None, included)
        for module, kind, file in SOURCES
        for included in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', file.read_text(), re.M)
    ]
    assert ("session", "baton/mpi.hpp", "mpi.h") in includes
    assert [(*each, why) for each in includes if (why := fault(*each))] == []


@pytest.mark.parametrize(
    ("module", "public_name", "included"),
    [
        ("session", None, "../../coordinator/src/stop_policy.hpp"),
        ("checkpoint", None, "mpi.h"),
        ("coordinator", None, "hdf5.h"),
        ("session", None, "curl/curl.h"),
        ("session", "baton/session.hpp", "mpi.h"),
        ("checkpoint", "baton/state.hpp", "boost/any.hpp"),
        ("checkpoint", "baton/serialization.hpp", "hdf5.h"),
        ("core", "baton/error.hpp", "spdlog/spdlog.h"),
        ("core", "baton/error.hpp", "core/log.hpp"),
        ("coordinator", "baton/fit.hpp", "baton/mpi.hpp"),
        ("checkpoint", "baton/state.hpp", "baton/detail/torch_tensor.hpp"),
        ("checkpoint", None, "baton/torch.hpp"),
    ],
)
def test_a_breach_is_noticed(module, public_name, included):
    assert fault(module, public_name, included)


def test_the_umbrella_header_has_every_public_header_that_is_not_opt_in():
    def brought_by(name):
        included = set(re.findall(r"#include <(baton/.+)>", PUBLIC[name].read_text()))
        return {name}.union(*map(brought_by, included))

    assert brought_by("baton/baton.hpp") == set(PUBLIC) - set(OPT_IN)


def test_every_module_is_in_the_table():
    folders = {
        str(path.parent.relative_to(SOURCE_DIR))
        for pattern in ("*/src", "*/include", "*/*/src", "*/*/include")
        for path in SOURCE_DIR.glob(pattern)
    }
    assert {name for name in folders if not name.startswith((".", "build"))} == set(USES)


def test_fmt_join_comes_with_the_header_that_newer_fmt_has_it_in():
    texts = {file: file.read_text() for _, _, file in SOURCES}
    joining = [path for path, text in texts.items() if "fmt::join" in text]
    assert joining
    assert [path for path in joining if "<fmt/ranges.h>" not in texts[path]] == []
