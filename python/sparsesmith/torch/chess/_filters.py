"""The settings of the reader's filters."""

import dataclasses
import operator

from ... import _layouts, _native


@dataclasses.dataclass(frozen=True, kw_only=True)
class Filters:
    """nnue-pytorch's filters, with its names and defaults. docs/chess-data.md says what each one skips."""

    filtered: bool = True
    wld_filtered: bool = True
    random_fen_skipping: int = 0
    early_fen_skipping: int = -1
    soft_early_fen_skipping: int = 20
    simple_eval_skipping: int = -1
    pc_y0: float = 0.0
    pc_y1: float = 0.4
    pc_y2: float = 1.0
    pc_y3: float = 1.0
    pc_y4: float = 0.75
    ply_x1: float = 0.0
    ply_y1: float = 0.1
    ply_x2: float = 6.0
    ply_y2: float = 0.15
    ply_x3: float = 10.0
    ply_y3: float = 0.25
    ply_x4: float = 18.0
    ply_y4: float = 0.75


def whole_number(name: str, value: int) -> int:
    """ctypes would cut a number to 32 bits without a word."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if abs(number) >= 1 << 31:
        raise ValueError(f"{name} is {number}, which does not fit in 32 bits")
    return number


def native_filters(filters: Filters) -> _layouts.Filters:
    if not isinstance(filters, Filters):
        raise TypeError(f"filters must be a sparsesmith.torch.chess.Filters or None, not {filters!r}")
    knots = {"pc_y": range(_layouts.COUNT_KNOTS), "ply_x": range(1, 5), "ply_y": range(1, 5)}
    return _native.sized(
        _layouts.Filters,
        **{
            name: whole_number(name, value) for name, value in vars(filters).items() if name[:-1] not in knots
        },
        **{name: tuple(float(getattr(filters, f"{name}{i}")) for i in knots[name]) for name in knots},
    )
