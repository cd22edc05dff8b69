"""Checks of a collection's constructor arguments."""

import math
import operator
from collections.abc import Iterable, Sequence

from ... import _layouts

Features = Sequence[int | str | Sequence[str]]

_RULES = {
    "sgd": _layouts.ROWS_SGD,
    "adagrad": _layouts.ROWS_ADAGRAD,
    "rowwiseadagrad": _layouts.ROWS_ROWWISE_ADAGRAD,
    "adam": _layouts.ROWS_ADAM,
}


def rule_of(optimizer: str | None) -> int:
    """It also takes the names as PyTorch's classes and FBGEMM's OptimType spell them."""
    if optimizer is None:
        return _layouts.ROWS_GRADIENT
    word = "".join(filter(str.isalpha, str(optimizer).lower())).removeprefix("exact")
    if word not in _RULES:
        raise ValueError(
            f"optimizer is {optimizer!r}; use 'sgd', 'adagrad', 'rowwise_adagrad', 'adam' or None"
        )
    return _RULES[word]


def shapes_of(tables: Iterable[Sequence[int]]) -> tuple[tuple[int, int], ...]:
    shapes = []
    for number, table in enumerate(tables):
        try:
            rows, width = map(operator.index, table)
        except (TypeError, ValueError):
            raise TypeError(f"table {number} is {table!r}; give it as (rows, width), in integers") from None
        if rows < 0 or width < 1:
            raise ValueError(
                f"table {number} has {rows} rows and {width} columns; a table needs a column, "
                "and 0 rows or more"
            )
        shapes.append((rows, width))
    if not shapes:
        raise ValueError("a collection needs at least one table")
    return tuple(shapes)


def features_of(features: Features | None, tables: int) -> tuple[tuple[int, ...], list[str] | None]:
    """Gives each table's number of features, and all their names if they have any."""
    if features is None:
        return (1,) * tables, None
    if isinstance(features, str) or len(features) != tables:
        raise ValueError(f"features must have an item for each of the {tables} tables, but is {features!r}")
    named = [
        [item] if isinstance(item, str) else list(item) for item in features if isinstance(item, Sequence)
    ]
    counts = tuple(map(len, named)) if named else tuple(map(operator.index, features))  # type: ignore[arg-type]
    if len(counts) != tables or min(counts) < 1:
        raise ValueError(
            f"features is {features!r}; give every table one name or more, "
            "or every table a count of 1 or more"
        )
    return counts, [name for names in named for name in names] or None


def setting(name: str, value: float, below: float = math.inf) -> float:
    if not 0 <= float(value) < below:
        raise ValueError(f"{name} is {value}; it must be 0 or more, and below {below}")
    return float(value)
