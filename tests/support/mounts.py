"""Wrappers that give a rank a view of the file system of its own."""

import subprocess
from pathlib import Path

import pytest


def mounting(mount: str, folder: Path) -> list[object]:
    """Runs the command that follows after `mount`, a shell command in which "$0" is the folder."""
    unshare = ["unshare", "--mount", "--map-root-user"]
    if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("this machine does not allow mount namespaces")
    # Ranks in different user namespaces may not read each other's memory.
    no_direct_copy = ["env", "OMPI_MCA_btl_vader_single_copy_mechanism=none"]
    return [*no_direct_copy, *unshare, "sh", "-ec", f'{mount}; exec "$@"', folder]


def hiding(folder: Path, ranks: str) -> list[object]:
    """The ranks that match a shell pattern see an empty folder in its place."""
    return mounting(
        f'case $OMPI_COMM_WORLD_RANK in {ranks}) mount -t tmpfs none "$0"; esac', folder
    )
