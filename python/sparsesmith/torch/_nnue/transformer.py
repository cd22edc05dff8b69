"""What the double and the composed transformer share: their positions, their outputs and their state."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .._core import arguments
from .._core.arguments import FLOATS, INDICES
from .._core.launch import gradient_rows
from .._core.ops import tied_to_inputs

_SAVED_HEADER_BYTES = 128

RESULTS = "(Tensor, Tensor, Tensor, Tensor)"
# These are l0, the two PSQT sums and the saved state.
Results = tuple[Tensor, Tensor, Tensor, Tensor]
GRADIENT_FIELDS = ("grad_l0", "grad_white_psqt", "grad_black_psqt")


class OutputRounding(NamedTuple):
    """Makes l0 `scale * floor(x * steps + offset) / steps` of each product x, or `scale * x` without `steps`.

    The gradient passes straight through the floor.
    """

    steps: float | None = None
    offset: float = 0.0
    scale: float = 1.0


def rounding_numbers(rounding: OutputRounding | None) -> tuple[float, ...]:
    """The first fields of sparsesmith_output_rounding, or none."""
    if rounding is None:
        return ()
    if not isinstance(rounding, OutputRounding):
        raise TypeError(f"l0_rounding must be an OutputRounding, not {type(rounding).__name__}")
    steps, offset, scale = rounding
    arguments.require_positive("l0_rounding.steps", 1 if steps is None else steps)
    arguments.require_positive("l0_rounding.scale", scale)
    if not 0 <= offset <= 1:
        raise ValueError(f"l0_rounding.offset must be from 0 to 1, not {offset}")
    return float(steps or 0), float(offset), float(scale)


def rounded_plainly(products: Tensor, rounding: OutputRounding | None) -> Tensor:
    """The same with PyTorch's own operations."""
    if rounding is None:
        return products
    steps, offset, scale = rounding
    if steps is not None:
        products = ((products * steps + offset).floor() / steps).detach() + (products - products.detach())
    return products * scale


class Positions(Protocol):
    """The inputs that every pass of a transformer has."""

    @property
    def us(self) -> Tensor: ...
    @property
    def them(self) -> Tensor: ...
    @property
    def white_indices(self) -> Tensor: ...
    @property
    def black_indices(self) -> Tensor: ...
    @property
    def psqt_indices(self) -> Tensor: ...
    @property
    def gradient_at_bounds(self) -> bool: ...


class Gradients(Positions, Protocol):
    """The inputs that every backward pass of a transformer has."""

    @property
    def grad_l0(self) -> Tensor: ...
    @property
    def grad_white_psqt(self) -> Tensor: ...
    @property
    def grad_black_psqt(self) -> Tensor: ...
    @property
    def saved(self) -> Tensor: ...


def sides_from(us: Tensor, them: Tensor, white: Tensor, black: Tensor, psqt: Tensor) -> tuple[Tensor, Tensor]:
    """Checks that a public function was given tensors, and gives `us` and `them` in float32."""
    arguments.require_tensors(us=us, them=them, white_indices=white, black_indices=black, psqt_indices=psqt)
    return arguments.widened(us), arguments.widened(them)


def refuse_gradients(us: Tensor, them: Tensor) -> None:
    if us.requires_grad or them.requires_grad:
        for side in (us, them):
            arguments.refuse_gradient("us or them", side)


def _require_positions(given: Positions, device: torch.device) -> int:
    white = given.white_indices
    arguments.require_matrix("white_indices", white, INDICES, device, "[batch, max_active]")
    batch: int = white.shape[0]
    arguments.require_shape("black_indices", given.black_indices, (white.dtype,), device, white.shape)
    arguments.require_shape("us", given.us, FLOATS, device, (batch, 1), (batch,))
    arguments.require_shape("them", given.them, FLOATS, device, (batch, 1), (batch,))
    arguments.require_shape("psqt_indices", given.psqt_indices, (torch.int64,), device, (batch,))
    return batch


def require_forward(given: Positions, weight: Tensor, bias: Tensor | None, l1: int) -> None:
    device = arguments.require_table(weight)
    width = weight.shape[1]
    arguments.require_shape("bias", bias, (weight.dtype,), device, (width,))
    if l1 % 2 != 0 or not 0 < l1 < width:
        raise ValueError(
            f"l1_size is {l1}; it must be even, and leave some of weight's {width} columns for PSQT. "
            "For a table without those, use two_view_transform"
        )
    _require_positions(given, device)


def require_backward(given: Gradients) -> None:
    grad_l0 = given.grad_l0
    device, dtypes = grad_l0.device, (grad_l0.dtype,)
    batch = _require_positions(given, device)
    arguments.require_shape(
        "grad_l0", grad_l0, tuple(arguments.TABLE_TYPES), device, (batch, grad_l0.shape[-1])
    )
    arguments.require_shape("grad_white_psqt", given.grad_white_psqt, dtypes, device, (batch, 1))
    arguments.require_shape("grad_black_psqt", given.grad_black_psqt, dtypes, device, (batch, 1))
    arguments.require_like("saved", given.saved, (torch.uint8,), device)


def shape_fields(
    given: Positions, l1: int, width: int, deterministic: bool, rounding: tuple[float, ...]
) -> dict[str, Any]:
    """The fields that the two transformers' structs take from the shapes and the settings."""
    positions, max_active = given.white_indices.shape
    deterministic = deterministic or torch.are_deterministic_algorithms_enabled()
    return {
        "positions": positions,
        "max_active": max_active,
        "l1": l1,
        "psqt": width - l1,
        "deterministic": deterministic,
        "l0_rounding": rounding,
        "gradient_at_bounds": given.gradient_at_bounds,
    }


def new_state(like: Tensor, batch: int, l1: int, save: bool) -> Tensor:
    return like.new_empty(_SAVED_HEADER_BYTES + 8 * batch * l1 if save else 0, dtype=torch.uint8)


def allocate(weight: Tensor, batch: int, l1: int, save: bool) -> Results:
    saved, white_psqt = new_state(weight, batch, l1, save), weight.new_empty(batch, 1)
    return weight.new_empty(batch, l1), white_psqt, torch.empty_like(white_psqt), saved


def add_positions(args: Any, given: Positions) -> object:
    """Like `add_gradients`, it sets fields and gives the tensors that must outlive the launch call."""
    us, them, psqt = given.us.contiguous(), given.them.contiguous(), given.psqt_indices.contiguous()
    white, black = given.white_indices.contiguous(), given.black_indices.contiguous()
    args.us, args.them, args.psqt_indices = us.data_ptr(), them.data_ptr(), psqt.data_ptr()
    args.white_indices, args.black_indices = white.data_ptr(), black.data_ptr()
    return us, them, psqt, white, black


def add_results(args: Any, results: Results) -> None:
    l0, white_psqt, black_psqt, saved = results
    args.l0, args.white_psqt, args.black_psqt = l0.data_ptr(), white_psqt.data_ptr(), black_psqt.data_ptr()
    args.saved, args.saved_bytes = saved.data_ptr(), saved.numel()


def add_gradients(args: Any, given: Gradients) -> object:
    grad_l0, args.grad_l0_stride = gradient_rows(given.grad_l0)
    white, black, saved = (
        given.grad_white_psqt.contiguous(),
        given.grad_black_psqt.contiguous(),
        given.saved.contiguous(),
    )
    args.grad_l0, args.grad_white_psqt, args.grad_black_psqt = (
        grad_l0.data_ptr(),
        white.data_ptr(),
        black.data_ptr(),
    )
    args.saved, args.saved_bytes = saved.data_ptr(), saved.numel()
    return grad_l0, white, black, saved, add_positions(args, given)


def remember(ctx: Any, given: Positions, results: Results) -> None:
    l0, _, _, saved = results
    ctx.save_for_backward(
        given.us, given.them, given.white_indices, given.black_indices, given.psqt_indices, saved
    )
    ctx.l0_like = l0.shape, l0.dtype
    # Otherwise autograd would also make zeros the size of the saved state.
    ctx.set_materialize_grads(False)


def backward_tensors(ctx: Any, gradients: Sequence[Tensor | None]) -> tuple[Any, ...]:
    """The tensors of a backward op's inputs, with zeros for the gradient of a result that was not used."""
    grad_l0, grad_white, grad_black, _ = gradients
    saved_tensors = ctx.saved_tensors
    if grad_l0 is not None:
        grad_l0 = tied_to_inputs(ctx, grad_l0)
    if grad_l0 is None or grad_white is None or grad_black is None:
        (batch, l1), dtype = ctx.l0_like
        us, *_ = saved_tensors
        grad_l0, grad_white, grad_black = (
            us.new_zeros(batch, columns, dtype=dtype) if gradient is None else gradient
            for gradient, columns in ((grad_l0, l1), (grad_white, 1), (grad_black, 1))
        )
    return grad_l0, grad_white, grad_black, *saved_tensors
