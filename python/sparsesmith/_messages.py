"""Telling the user something once."""

import sys
from collections.abc import Callable
from typing import TypeVar

from . import _native

_Function = TypeVar("_Function", bound=Callable[..., bool])

_said: set[str] = set()


def called_while_tracing(function: _Function) -> _Function:
    """Has torch.compile call the function as it traces, and keep the result as a constant.

    torch.compiler.assume_constant_result does the same, but imports the compiler, which takes seconds.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@called_while_tracing
def say_once(message: str) -> bool:
    """Always gives False, so that a test of whether our kernels can run may end with it."""
    if message not in _said:
        _said.add(message)
        if _native.warns():
            print(f"sparsesmith: {message}", file=sys.stderr)
    return False
