"""Tells whether a trainer's files hold anything for the drop-in, before the trainer has imported them."""

import inspect
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

from .discovery import is_installed
from .signatures import form_of

_SPARSE_BATCH = re.compile(r"_?sparse_(coo|csr)_tensor.*|to_sparse.*")


def _has_sparse_work(code: CodeType) -> bool:
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return (
        form_of(parameters) is not None
        or any(map(_SPARSE_BATCH.fullmatch, code.co_names))
        or any(_has_sparse_work(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def _source_files() -> Iterator[Path]:
    for folder in (Path(entry).absolute() for entry in sys.path):
        if not is_installed(str(folder)):
            yield from folder.glob("*.py")
            for marker in folder.glob("*/__init__.py"):
                if marker.parent.name != "sparsesmith":
                    yield from marker.parent.rglob("*.py")


def _code_of_files() -> Iterator[CodeType]:
    for path in _source_files():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                code = compile(path.read_bytes(), path, "exec")
        except (OSError, SyntaxError, ValueError):
            continue
        yield code


def may_have_sparse_layer() -> bool:
    running = (caller.frame.f_code for caller in inspect.stack(0) if not is_installed(caller.filename))
    return any(map(_has_sparse_work, running)) or any(map(_has_sparse_work, _code_of_files()))
