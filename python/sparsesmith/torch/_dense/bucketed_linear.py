"""bucketed-linear: each row takes one of several dense layers."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ... import _layouts, _native
from .._core import arguments
from .._core.launch import Launcher, address, bucket_of, dense, recordings, with_row_stride
from .._core.ops import Op

_NATIVE = _native.Operation("bucketed_linear")


class ForwardInputs(NamedTuple):
    input: Tensor
    buckets: Tensor
    weight: Tensor
    bias: Tensor | None


class BackwardInputs(NamedTuple):
    grad_out: Tensor
    input: Tensor
    buckets: Tensor
    weight: Tensor
    for_input: bool
    for_parameters: bool


def _check_layer(given: ForwardInputs | BackwardInputs) -> None:
    weight = given.weight
    device = weight.device
    if weight.dim() != 3 or 0 in weight.shape:
        raise ValueError(
            f"weight must be [buckets, out_features, in_features], but its shape is {list(weight.shape)}"
        )
    arguments.require_table(weight[0])
    arguments.require_matrix("input", given.input, (weight.dtype,), device, "[rows, in_features]")
    rows = given.input.shape[0]
    arguments.require_shape("input", given.input, (weight.dtype,), device, (rows, weight.shape[2]))
    arguments.require_shape("buckets", given.buckets, arguments.INDICES, device, (rows,), (rows, 1))


def _launcher(direction: int, given: ForwardInputs | BackwardInputs) -> Launcher:
    count, out_features, in_features = shape = given.weight.shape
    rows = given.input.shape[0]
    template = _native.sized(
        _layouts.BucketedLinearArgs,
        rows=rows,
        in_features=in_features,
        out_features=out_features,
        bucket_count=count,
    )
    return Launcher(_NATIVE, direction, template, given.buckets, given.weight.dtype, (bucket_of(rows), shape))


def _set_layer(args: Any, given: ForwardInputs | BackwardInputs) -> tuple[Tensor, ...]:
    """Gives the tensors whose addresses it has set. The caller keeps them until the launch."""
    rows, args.input_stride = with_row_stride(given.input)
    buckets, weight = given.buckets.contiguous(), given.weight.contiguous()
    args.input, args.buckets, args.weight = rows.data_ptr(), buckets.data_ptr(), weight.data_ptr()
    return rows, buckets, weight


class _Forward(Op[ForwardInputs]):
    name, results, trained = "bucketed_linear", "Tensor", ("input", "weight", "bias")

    def check(self, given: ForwardInputs) -> None:
        _check_layer(given)
        weight = given.weight
        arguments.require_shape("bias", given.bias, (weight.dtype,), weight.device, weight.shape[:2])

    def allocate(self, given: ForwardInputs) -> Tensor:
        return given.input.new_empty(given.input.shape[0], given.weight.shape[1])

    def plan(self, given: ForwardInputs) -> Launcher:
        return _launcher(_layouts.FORWARD, given)

    def run(self, launcher: Launcher, given: ForwardInputs) -> Tensor:
        out, bias, args = self.allocate(given), dense(given.bias), launcher.new_args()
        _kept = _set_layer(args, given)
        args.bias, args.out = address(bias), out.data_ptr()
        launcher.launch(args, out)
        if recordings.get() and any(t is not None and t.requires_grad for t in given):
            launcher.prepare_backward(args, "grad_out", "grad_input", "grad_weight")
        return out

    def remember(self, ctx: Any, given: ForwardInputs, results: Tensor) -> None:
        ctx.save_for_backward(given.input, given.buckets, given.weight)
        ctx.weight_shape = given.weight.shape
        ctx.set_materialize_grads(False)

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> list[Tensor | None]:
        (grad_out,) = gradients
        if grad_out is None:
            return [None] * 3
        wanted = for_input, for_weight, for_bias = ctx.needs_input_grad[-3:]
        rows, buckets, weight = ctx.saved_tensors
        arguments.require_shape("weight", weight, (grad_out.dtype,), grad_out.device, ctx.weight_shape)
        results = backward(BackwardInputs(grad_out, rows, buckets, weight, for_input, for_weight or for_bias))
        return [result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)]


class _Backward(Op[BackwardInputs]):
    name, results = "bucketed_linear_backward", "(Tensor, Tensor, Tensor)"

    def check(self, given: BackwardInputs) -> None:
        _check_layer(given)
        weight = given.weight
        shape = (given.input.shape[0], weight.shape[1])
        arguments.require_shape("grad_out", given.grad_out, (weight.dtype,), weight.device, shape)

    def allocate(self, given: BackwardInputs) -> tuple[Tensor, Tensor, Tensor]:
        """An op cannot return None, so a gradient that is not wanted is empty."""
        new, shape = given.weight.new_empty, given.weight.shape
        return (
            new(given.input.shape if given.for_input else (0,)),
            new(shape if given.for_parameters else (0,)),
            new(shape[:2] if given.for_parameters else (0,)),
        )

    def plan(self, given: BackwardInputs) -> Launcher:
        return _launcher(_layouts.BACKWARD, given)

    def run(self, launcher: Launcher, given: BackwardInputs) -> tuple[Tensor, Tensor, Tensor]:
        results, args = self.allocate(given), launcher.new_args()
        _kept = _set_layer(args, given)
        grad_out, args.grad_out_stride = with_row_stride(given.grad_out)
        args.grad_out = grad_out.data_ptr()
        args.grad_input, args.grad_weight, args.grad_bias = (
            t.data_ptr() if t.numel() else 0 for t in results
        )
        launcher.launch(args, grad_out)
        return results


forward, backward = _Forward(ForwardInputs), _Backward(BackwardInputs)


def _autocast(tensor: Tensor) -> Tensor:
    kind = tensor.device.type
    casts = tensor.dtype in arguments.TABLE_TYPES and kind != "meta" and torch.is_autocast_enabled(kind)
    return tensor.to(torch.get_autocast_dtype(kind)) if casts else tensor


def bucketed_linear(input: Tensor, buckets: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """out[r] = weight[buckets[r]] @ input[r] + bias[buckets[r]].

    The shapes are [rows, in], [rows], [count, out, in] and [count, out]. A bucket outside [0, count) is a bad
    index. Under autocast it computes in the narrow type, as `torch.nn.functional.linear` does.
    """
    arguments.require_tensors(input=input, buckets=buckets, weight=weight, bias=bias)
    bias = None if bias is None else _autocast(bias)
    out: Tensor = forward(ForwardInputs(_autocast(input), buckets, _autocast(weight), bias))
    return out


class BucketedLinear(nn.Module):
    """`num_buckets` linear layers, each initialised as `nn.Linear` is. It is called with rows and buckets."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        num_buckets: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        for name, size in dict(
            in_features=in_features, out_features=out_features, num_buckets=num_buckets
        ).items():
            arguments.require_positive(name, size)
        self.in_features, self.out_features, self.num_buckets = in_features, out_features, num_buckets
        self.weight = nn.Parameter(
            torch.empty(num_buckets, out_features, in_features, device=device, dtype=dtype)
        )
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(self.weight.new_empty(num_buckets, out_features)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in_features)
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, input: Tensor, buckets: Tensor) -> Tensor:
        return bucketed_linear(input, buckets, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, {self.num_buckets}, bias={self.bias is not None}"
