"""Checks of a collection's constructor arguments."""

import math
import operator
from collections.abc import Iterable, Sequence

from ... import _layouts

Features = Sequence[int | str | Sequence[str]]

# These are the fields of sparsesmith_row_settings, each with its least value and the bound that it stays
# below. A float32 subnormal eps would not keep 0 / 0 out of an element with no gradient.
SETTINGS = {
    "lr": (0.0, math.inf),
    "betas[0]": (0.0, 1.0),
    "betas[1]": (0.0, 1.0),
    "eps": (2.0**-126, math.inf),
    "weight_decay": (0.0, math.inf),
}

# State dicts call the kernels' states by the names that PyTorch's and FBGEMM's optimizers have for them.
STATE_KEYS = {("variance",): ("sum",), ("moment", "variance"): ("exp_avg", "exp_avg_sq"), (): ()}

_RULES = {
    "sgd": _layouts.ROWS_SGD,
    "adagrad": _layouts.ROWS_ADAGRAD,
    "rowwise_adagrad": _layouts.ROWS_ROWWISE_ADAGRAD,
    "adam": _layouts.ROWS_ADAM,
}


def name_of(optimizer: object) -> str:
    """It also takes PyTorch's classes, and the names as those and FBGEMM's OptimType spell them."""
    spelled = optimizer.__name__ if isinstance(optimizer, type) else str(optimizer)
    word = "".join(filter(str.isalpha, spelled.lower())).removeprefix("exact").replace("rowwise", "rowwise_")
    if word not in _RULES:
        raise ValueError(f"optimizer is {optimizer!r}; use 'sgd', 'adagrad', 'rowwise_adagrad' or 'adam'")
    return word


def rule_of(optimizer: str | None) -> int:
    return (
        _layouts.ROWS_GRADIENT if optimizer is None else _RULES.get(optimizer) or _RULES[name_of(optimizer)]
    )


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


def setting(name: str, value: float) -> float:
    least, bound = SETTINGS[name]
    if not least <= float(value) < bound:
        raise ValueError(f"{name} is {value}; it must be {least:g} or more, and below {bound:g}")
    return float(value)
