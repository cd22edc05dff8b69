"""Telling the user something once."""

import sys

from . import _native
from ._torch_private import called_while_tracing

_said: set[str] = set()


@called_while_tracing
def say_once(message: str) -> bool:
    """Always gives False, so that a test of whether our kernels can run may end with it."""
    if message not in _said:
        _said.add(message)
        if _native.warns():
            print(f"sparsesmith: {message}", file=sys.stderr)
    return False
