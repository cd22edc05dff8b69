"""Tells from a function's parameters whether it may be a sparse layer, and which argument is which.

Names only make a candidate. Its arguments are checked at each call, and its results on the first batch.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

# A parameter has the role of the first pattern that matches its whole name.
_ROLES = {
    "us": r"us|stm",
    "them": r"them|nstm",
    "psqt": r".*(psqt|bucket).*",
    "top": r".*(max|clip).*",
    "l1": r".*l1.*",
    "values": r"(?!unit|use|has|with).*val.*|v_?\d?",
    "indices": r".*(ind|idx|ids).*|i_?\d?|.*features?_?\d?",
    "bias": r".*bias(es)?|b",
    "weight": r".*(weights?|table)|w",
}
_FUSED = ("us", "them", "indices", "indices", "psqt", "weight", "bias", "top", "l1")


class Form(NamedTuple):
    """`names` are the trainer's names for the arguments of our function of this `kind`, in our order. A
    name is None where the trainer has no such argument. `others` are the parameters that ours lacks."""

    kind: str
    names: tuple[str | None, ...]
    others: tuple[str, ...]


def by_name(parameters: Sequence[str], args: Sequence[Any]) -> dict[str, Any]:
    """PyTorch 2.6's compiler cannot zip sequences of unequal lengths."""
    return {name: args[i] for i, name in enumerate(parameters[: len(args)])}


def form_of(parameters: Sequence[str]) -> Form | None:
    named: dict[str | None, list[str]] = {role: [] for role in (*_ROLES, None)}
    for name in parameters:
        roles = (role for role, pattern in _ROLES.items() if re.fullmatch(pattern, name.lower()))
        named[next(roles, None)].append(name)
    indices, values, table = named["indices"], named["values"], [*named["weight"], *named["bias"]]
    names: list[str | None]
    if all(len(named[role]) == _FUSED.count(role) for role in _FUSED):
        kind, names = "fused", [named[role].pop(0) for role in _FUSED]
    elif len(named["weight"]) != 1 or len(table) != 2 or len(values) > len(indices):
        return None
    elif len(indices) == 1:
        kind, names = "one view", [indices[0], values[0] if values else None, *table]
    elif len(indices) == 2:
        first, second = (values[0], values[-1]) if values else (None, None)
        kind, names = "two views", [indices[0], first, indices[1], second, *table]
    else:
        return None
    return Form(kind, tuple(names), tuple(name for name in parameters if name not in names))
