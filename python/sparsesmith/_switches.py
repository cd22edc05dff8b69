"""The parts of the drop-in that a user can turn off, or trust with code that we do not know."""

import os
from collections.abc import Iterable

# Each flag of `run` has its variable, and the parts that it may name.
FLAGS = {
    "--without": (
        "SPARSESMITH_WITHOUT",
        ("composed", "bucketed", "update", "clipping", "deferral", "graph", "feed", "linear"),
    ),
    "--trust": ("SPARSESMITH_TRUST", ("composed", "bucketed", "update", "feed")),
}


def parts_named(flag: str, also: str | Iterable[str] = ()) -> frozenset[str]:
    """Those that the flag's variable names, and those in `also`. Commas or blanks separate the names."""
    variable, parts = FLAGS[flag]
    text = " ".join([os.environ.get(variable, ""), *([also] if isinstance(also, str) else also)])
    names = frozenset(text.lower().replace("_", "-").replace(",", " ").split())
    if unknown := sorted(names - set(parts)):
        raise ValueError(f"there is no part '{unknown[0]}' for {flag}; the parts are {', '.join(parts)}")
    return names
