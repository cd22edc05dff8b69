"""Running the `sparsesmith` program."""

import os
import subprocess
from collections.abc import Sequence

from . import _native
from ._paths import PROGRAM, nvrtc_folders


def environment() -> dict[str, str]:
    """Gives the program this process's NVRTC and cache, so that its winners are exact hits here."""
    variables = {**os.environ, "SPARSESMITH_NVRTC_FIRST": nvrtc_folders()}
    if (names := _native.cache_names()) is not None:
        variables["SPARSESMITH_DB"] = names
    return variables


def tune(**flags: str | float | bool | os.PathLike[str] | Sequence[str] | None) -> str:
    """Runs `sparsesmith tune` in a child process, takes up its winners, and returns its table.

    Keywords are the command's flags: `tune(preset="halfka-1024", budget="20s", force=True)`. With no problem
    named, it tunes those that launches have missed. If this process has the GPU to itself, the child only
    says so.
    """
    command = [str(PROGRAM), "tune"]
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            command.append(flag)
        elif value is not None and value is not False:
            for item in value if isinstance(value, list | tuple) else [value]:
                command += [flag, str(item)]
    ending_with_us = [*command, f"--parent={os.getpid()}"]
    result = subprocess.run(ending_with_us, env=environment(), stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode not in (0, os.EX_TEMPFAIL):
        kind = ValueError if result.returncode == 2 else _native.SparsesmithError
        raise kind(
            f"`sparsesmith {' '.join(command[1:])}` exited with {result.returncode}; its message is above"
        )
    _native.reload()
    return result.stdout
