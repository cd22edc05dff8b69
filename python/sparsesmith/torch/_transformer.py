"""What the double and the composed transformer share: their positions, their outputs and their state."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _arguments as arguments
from ._arguments import FLOATS, INDICES
from ._launch import FUTURE_TENSOR
from ._ops import tied_to_inputs

_SAVED_HEADER_BYTES = 128

# us, them, white_indices, black_indices and psqt_indices.
Positions = Sequence[Tensor]

# The fields from grad_l0 to grad_black_psqt, for a backward pass that is only prepared.
FUTURE_GRADIENTS = (FUTURE_TENSOR, 0, FUTURE_TENSOR, FUTURE_TENSOR)


def positions_from(us: Tensor, them: Tensor, white: Tensor, black: Tensor, psqt: Tensor) -> Positions:
    """Checks what a public function was given, as far as the ops cannot."""
    arguments.require_tensors(us=us, them=them, white_indices=white, black_indices=black, psqt_indices=psqt)
    return arguments.widened(us), arguments.widened(them), white, black, psqt


def refuse_gradients(us: Tensor, them: Tensor) -> None:
    if us.requires_grad or them.requires_grad:
        for side in (us, them):
            arguments.refuse_gradient("us or them", side)


def _require_positions(positions: Positions, device: torch.device) -> int:
    us, them, white, black, psqt = positions
    arguments.require_matrix("white_indices", white, INDICES, device, "[batch, max_active]")
    batch: int = white.shape[0]
    arguments.require_shape("black_indices", black, (white.dtype,), device, white.shape)
    arguments.require_shape("us", us, FLOATS, device, (batch, 1), (batch,))
    arguments.require_shape("them", them, FLOATS, device, (batch, 1), (batch,))
    arguments.require_shape("psqt_indices", psqt, (torch.int64,), device, (batch,))
    return batch


def require_forward(positions: Positions, weight: Tensor, bias: Tensor | None, l1: int) -> None:
    device = arguments.require_table(weight)
    width = weight.shape[1]
    arguments.require_shape("bias", bias, (weight.dtype,), device, (width,))
    if l1 % 2 != 0 or not 0 < l1 < width:
        raise ValueError(
            f"l1_size is {l1}; it must be even, and leave some of weight's {width} columns for PSQT"
        )
    _require_positions(positions, device)


def require_backward(gradients: Sequence[Tensor], positions: Positions, saved: Tensor) -> None:
    grad_l0, grad_white, grad_black = gradients
    device, dtypes = grad_l0.device, (grad_l0.dtype,)
    batch = _require_positions(positions, device)
    arguments.require_shape(
        "grad_l0", grad_l0, tuple(arguments.TABLE_TYPES), device, (batch, grad_l0.shape[-1])
    )
    arguments.require_shape("grad_white_psqt", grad_white, dtypes, device, (batch, 1))
    arguments.require_shape("grad_black_psqt", grad_black, dtypes, device, (batch, 1))
    arguments.require_like("saved", saved, (torch.uint8,), device)


def allocate(weight: Tensor, batch: int, l1: int, save: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """l0, the two PSQT sums and the saved state."""
    saved = weight.new_empty(_SAVED_HEADER_BYTES + 8 * batch * l1 if save else 0, dtype=torch.uint8)
    white_psqt = weight.new_empty((batch, 1))
    return weight.new_empty((batch, l1)), white_psqt, torch.empty_like(white_psqt), saved


def output_gradients(ctx: Any, gradients: Sequence[Tensor | None], us: Tensor) -> list[Tensor]:
    """Those of l0 and the two PSQT sums, with zeros for an output that was not used."""
    given = [
        us.new_zeros(us.shape[0], columns, dtype=ctx.dtype) if gradient is None else gradient
        for gradient, columns in zip(gradients, (ctx.l1, 1, 1), strict=False)
    ]
    if gradients[0] is not None:
        given[0] = tied_to_inputs(ctx, given[0])
    return given
