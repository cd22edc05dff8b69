"""The processes that a process has started."""

import contextlib
import time
from pathlib import Path


def descendants_of(pid):
    """A parent comes before its children."""
    children = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        # A thread may end after it has been listed.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            children += map(int, (task / "children").read_text().split())
    return [found for child in children for found in (child, *descendants_of(child))]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
