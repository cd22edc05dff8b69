"""The parts of the drop-in that a user can turn off."""

import os
from collections.abc import Iterable

VARIABLE = "SPARSESMITH_WITHOUT"
PARTS = ("update", "bucketed", "graph", "linear", "keep-memory")


def parts_turned_off(also: str | Iterable[str] = ()) -> frozenset[str]:
    """Those that the environment names, and those in `also`. Commas or blanks separate the names."""
    text = " ".join([os.environ.get(VARIABLE, ""), *([also] if isinstance(also, str) else also)])
    names = frozenset(text.lower().replace("_", "-").replace(",", " ").split())
    if unknown := sorted(names - set(PARTS)):
        raise ValueError(f"there is no part '{unknown[0]}' to run without; the parts are {', '.join(PARTS)}")
    return names
