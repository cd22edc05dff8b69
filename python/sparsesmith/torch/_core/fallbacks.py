"""Telling the user, once, that something slower than our kernels is running."""

import sys

from ... import _native

_said: set[str] = set()


def say_once(message: str) -> bool:
    """Always gives False, so that a test of whether our kernels can run may end with it."""
    if message not in _said:
        _said.add(message)
        if _native.warns():
            print(f"sparsesmith: {message}", file=sys.stderr)
    return False


# This is what torch.compiler.assume_constant_result sets, to have a function called while tracing. Calling
# that would import the compiler, which takes seconds.
say_once._dynamo_marked_constant = True  # type: ignore[attr-defined]
