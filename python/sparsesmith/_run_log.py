"""One summary for all the processes of a run. `sparsesmith run` loads this file by its path.

The first Python of the run owns a file in memory. Each process appends its report to that, and the owner
prints the summary as it exits.
"""

import atexit
import contextlib
import json
import os
import sys
from typing import Any

_VARIABLE = "SPARSESMITH_RUN_LOG"
_ROUTES = {
    "winner": "tuned",
    "nearest-batch": "tuned for another batch size",
    "older-source": "tuned for older kernels",
    "default": "default kernels",
}


def _path() -> str | None:
    """The owner may have ended, or be on another machine. Its path may then lead to some other file."""
    name, _, path = os.environ.get(_VARIABLE, "").partition(" ")
    with contextlib.suppress(OSError):
        if os.readlink(path).startswith(f"/memfd:{name}"):
            return path
    return None


def own_unless_owned() -> None:
    if _path() is None:
        name, owner = f"sparsesmith-{os.urandom(8).hex()}", os.getpid()
        os.environ[_VARIABLE] = f"{name} /proc/{owner}/fd/{os.memfd_create(name)}"
        atexit.register(_print_summary, owner)


def append(report: dict[str, Any]) -> None:
    """A process's later report replaces its earlier ones."""
    if path := _path():
        with open(path, "ab", buffering=0) as log:
            log.write(json.dumps([os.getpid(), report]).encode() + b"\n")


def _what_ran(reports: list[dict[str, Any]]) -> str:
    routes: dict[str, dict[str, None]] = {}
    untuned = set()
    for report in reports:
        for device, problem, route in report["launched"]:
            operation = problem.split()[0].removeprefix("op=")
            routes.setdefault(f"{operation} on {device}", {})[_ROUTES[route]] = None
            if route != "winner":
                untuned.add(problem.replace("direction=backward", "direction=forward"))
    ran = ", ".join(f"{what} ({' and '.join(ways)})" for what, ways in routes.items())
    problems = f"{len(untuned)} problem{'s' * (len(untuned) != 1)}"
    if not untuned:
        return f"ran {ran}; `sparsesmith tune` has nothing to do"
    if any(report["mode"] == "frozen" for report in reports):
        return f"ran {ran}; mode frozen notes no miss, so `sparsesmith tune` does not know of {problems}"
    return f"ran {ran}; `sparsesmith tune` has {problems} to tune"


def summary_of(reports: list[dict[str, Any]]) -> list[str]:
    if not any(report["launched"] for report in reports):
        likeliest = sorted(reports, key=lambda report: report["has_layer"])[-1:]
        return [f"this run launched none of sparsesmith's kernels: {r['why_nothing_ran']}" for r in likeliest]
    lines = list(dict.fromkeys(warning for report in reports for warning in report["warnings"]))
    trained = [report for report in reports if report["has_stepped"]]
    if len(trained) > 1:
        for part in dict.fromkeys(["sparsesmith's kernels", *[p for r in trained for p in r["parts"]]]):
            count = sum(
                bool(r["launched"]) if part.endswith("kernels") else part in r["parts"] for r in trained
            )
            if count < len(trained):
                lines.append(f"only {count} of the {len(trained)} processes that trained had {part}")
    return [*lines, _what_ran(reports)]


def _print_summary(owner: int) -> None:
    rank = os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0"))
    if os.getpid() == owner and rank == "0" and (path := _path()):
        with open(path, "rb") as log:
            reports = dict(map(json.loads, log))
        for line in summary_of(list(reports.values())):
            print(f"sparsesmith: {line}", file=sys.stderr)
