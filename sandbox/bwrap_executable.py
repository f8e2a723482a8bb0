"""Finds a `bwrap` executable that is recent enough for the bubblewrap backend."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import platformdirs

MIN_VERSION = "0.7"
"""The first release with `--size`. Ubuntu 22.04 packages 0.6.1."""


def get_install_prefix() -> Path:
    """Where `ai-scientist setup` installs conda-forge's build."""
    return platformdirs.user_cache_path("ai-scientist") / "tools" / "bwrap"


def is_outdated(version_text: str) -> bool:
    """Whether the first version number in `version_text` is below `MIN_VERSION`. False if there is none."""
    match = re.search(r"(\d+)\.(\d+)", version_text)
    return match is not None and tuple(map(int, match.groups())) < tuple(map(int, MIN_VERSION.split(".")))


def find_bwrap() -> str | None:
    """The first usable executable. `PATH` has precedence, since AppArmor profiles name the system's executable."""
    for directory in (*os.get_exec_path(), str(get_install_prefix() / "bin")):
        if (path := shutil.which("bwrap", path=directory)) and _is_usable(path):
            return path
    return None


def _is_usable(path: str) -> bool:
    try:
        return not is_outdated(subprocess.check_output([path, "--version"], text=True, stderr=subprocess.DEVNULL))
    except OSError, subprocess.CalledProcessError:
        return False
