"""The `sparsesmith` command: `run` is handled here, and everything else by the native program."""

import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from ._paths import PROGRAM
from ._program import environment
from ._switches import FLAGS, parts_named

RUN_USAGE = """\
usage: sparsesmith run [--without PARTS] [--trust PARTS] SCRIPT [ARGS...]
       sparsesmith run [--without PARTS] [--trust PARTS] torchrun [ARGS...]

Runs nnue-pytorch, or a fork of it, with sparsesmith's kernels in place of its own. The patch also reaches
every Python process that the script starts.

  --without PARTS  Any of composed, bucketed, update, clipping, deferral, graph, feed and linear, with commas
  --trust PARTS    Any of composed, bucketed, update and feed. The part replaces an unknown version of
                   the trainer's code if a small trial agrees, and so drops any edit that the trial does
                   not reach"""


def _take_switches(arguments: list[str]) -> dict[str, str]:
    """Removes our own flags from the front of `arguments`, and gives the environment that they ask for."""
    names: dict[str, list[str]] = {flag: [] for flag in FLAGS}
    try:
        while arguments and arguments[0].partition("=")[0] in FLAGS:
            flag, has_value, value = arguments.pop(0).partition("=")
            names[flag].append(value if has_value or not arguments else arguments.pop(0))
        parts = {flag: parts_named(flag, given) for flag, given in names.items()}
    except ValueError as error:
        print(f"sparsesmith: {error}", file=sys.stderr)
        sys.exit(2)
    return {**os.environ, **{FLAGS[flag][0]: ",".join(sorted(parts[flag])) for flag in FLAGS}}


def run(arguments: list[str]) -> NoReturn:
    variables = _take_switches(arguments)
    if arguments[:1] in (["-h"], ["--help"]):
        print(RUN_USAGE)
        sys.exit(0)
    if not arguments:
        print(RUN_USAGE, file=sys.stderr)
        sys.exit(2)
    target = arguments[0]
    if target.startswith("-") or (Path(target).is_file() and not _is_other_program(Path(target))):
        command = [sys.executable, *arguments]
    elif program := shutil.which(
        target, path=os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    ):
        command = [program, *arguments[1:]]
    else:
        print(f"sparsesmith: there is no script or program '{target}'", file=sys.stderr)
        sys.exit(2)
    # Python imports `sitecustomize` at start-up, so the environment carries the patch across exec and spawn.
    folders = [str(Path(__file__).parent / "_bootstrap"), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.execve(command[0], command, {**variables, "PYTHONPATH": os.pathsep.join(folders)})


def _is_other_program(path: Path) -> bool:
    return path.suffix != ".py" and os.access(path, os.X_OK)


def main() -> NoReturn:
    if sys.argv[1:2] == ["run"]:
        run(sys.argv[2:])
    os.execve(PROGRAM, [str(PROGRAM), *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
