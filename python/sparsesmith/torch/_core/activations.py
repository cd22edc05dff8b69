"""The names of the activations."""

from ... import _layouts

_NUMBERS = {
    None: _layouts.NO_ACTIVATION,
    "none": _layouts.NO_ACTIVATION,
    "relu": _layouts.RELU,
    "clippedrelu": _layouts.CLIPPED_RELU,
    "crelu": _layouts.CLIPPED_RELU,
    "squaredclippedrelu": _layouts.SQUARED_CLIPPED_RELU,
    "screlu": _layouts.SQUARED_CLIPPED_RELU,
}


def number_of(activation: str | None, **more: int) -> int:
    """`more` has the names that only the caller takes."""
    spelled = (
        activation.lower().replace("-", "").replace("_", "") if isinstance(activation, str) else activation
    )
    number = more[spelled] if spelled in more else _NUMBERS.get(spelled)
    if number is None:
        names = ", ".join([repr(name) for name in (None, *more, "relu", "clipped_relu")])
        raise ValueError(f"activation is {activation!r}; use {names} or 'squared_clipped_relu'")
    return number
