"""bucketed-linear: each row takes one of several dense layers."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ... import _layouts, _native
from .._core import activations, arguments
from .._core.launch import Launcher, address, bucket_of, dense, recordings, with_row_stride
from .._core.ops import Op, tied_to_inputs
from .bucket_groups import BucketGroups, groups_of

_NATIVE = _native.Operation("bucketed_linear")


class ForwardInputs(NamedTuple):
    input: Tensor
    buckets: Tensor
    weight: Tensor
    bias: Tensor | None
    groups: Tensor | None = None


class ActivatedInputs(NamedTuple):
    input: Tensor
    buckets: Tensor
    weight: Tensor
    bias: Tensor | None
    groups: Tensor | None
    activation: int
    max_activation: float


class BackwardInputs(NamedTuple):
    grad_out: Tensor
    input: Tensor
    buckets: Tensor
    weight: Tensor
    groups: Tensor | None
    slopes: Tensor | None
    activation: int
    for_input: bool
    for_parameters: bool


Inputs = ForwardInputs | ActivatedInputs | BackwardInputs


def _check_layer(given: Inputs) -> None:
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
    if given.groups is not None and given.groups.shape != (rows + weight.shape[0] + 2,):
        raise ValueError(f"the groups were not made for {rows} rows and {weight.shape[0]} buckets")
    arguments.require_shape("groups", given.groups, (torch.int32,), device, (rows + weight.shape[0] + 2,))


def _launcher(direction: int, given: Inputs) -> Launcher:
    count, out_features, in_features = shape = given.weight.shape
    rows = given.input.shape[0]
    template = _native.sized(
        _layouts.BucketedLinearArgs,
        rows=rows,
        in_features=in_features,
        out_features=out_features,
        bucket_count=count,
        activation=getattr(given, "activation", 0),
        max_activation=getattr(given, "max_activation", 0),
    )
    return Launcher(
        _NATIVE,
        direction,
        template,
        given.buckets,
        given.weight.dtype,
        (bucket_of(rows), shape, template.activation),
    )


def _set_layer(args: Any, given: Inputs, slopes: Tensor | None) -> object:
    """Gives the tensors whose addresses it has set. The caller keeps them until the launch."""
    rows, args.input_stride = with_row_stride(given.input)
    kept = rows, *map(dense, (given.buckets, given.weight, given.groups, slopes))
    args.input, args.buckets, args.weight, args.groups, args.saved = map(address, kept)
    args.saved_bytes = 0 if slopes is None else slopes.nbytes
    return kept


class _Forward(Op[Any]):
    name, results, trained = "bucketed_linear", "Tensor", ("input", "weight", "bias")

    def check(self, given: ForwardInputs) -> None:
        _check_layer(given)
        weight = given.weight
        arguments.require_shape("bias", given.bias, (weight.dtype,), weight.device, weight.shape[:2])

    def allocate(self, given: ForwardInputs) -> Any:
        return given.input.new_empty(given.input.shape[0], given.weight.shape[1])

    def plan(self, given: ForwardInputs) -> Launcher:
        return _launcher(_layouts.FORWARD, given)

    def run(self, launcher: Launcher, given: ForwardInputs) -> Any:
        results, bias, args = self.allocate(given), dense(given.bias), launcher.new_args()
        out, slopes = results if isinstance(results, tuple) else (results, None)
        _kept = _set_layer(args, given, slopes)
        args.bias, args.out = address(bias), out.data_ptr()
        launcher.launch(args, out)
        if recordings.get() and any(t is not None and t.requires_grad for t in self.leaves(given, True)):
            launcher.prepare_backward(args, "grad_out", "grad_input", "grad_weight")
        return results

    def remember(self, ctx: Any, given: ForwardInputs, results: Any) -> None:
        slopes = results[1] if isinstance(results, tuple) else None
        ctx.save_for_backward(given.input, given.buckets, given.weight, given.groups, slopes)
        ctx.weight_shape, ctx.activation = given.weight.shape, getattr(given, "activation", 0)
        ctx.set_materialize_grads(False)

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> list[Tensor | None]:
        if (grad_out := gradients[0]) is None:
            return [None] * 3
        wanted = for_input, for_weight, for_bias = ctx.needs_input_grad[-3:]
        rows, buckets, weight, groups, slopes = ctx.saved_tensors
        arguments.require_shape("weight", weight, (grad_out.dtype,), grad_out.device, ctx.weight_shape)
        grad_out = grad_out if slopes is None else tied_to_inputs(ctx, grad_out)
        settings = ctx.activation, for_input, for_weight or for_bias
        results = backward(BackwardInputs(grad_out, rows, buckets, weight, groups, slopes, *settings))
        return [result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)]


class _Activated(_Forward):
    """It also gives each output's slope, for backward."""

    name, results = "activated_bucketed_linear", "(Tensor, Tensor)"

    def allocate(self, given: ForwardInputs) -> tuple[Tensor, Tensor]:
        out = super().allocate(given)
        return out, torch.empty_like(out, dtype=torch.float32)


class _Backward(Op[BackwardInputs]):
    name, results = "bucketed_linear_backward", "(Tensor, Tensor, Tensor)"

    def check(self, given: BackwardInputs) -> None:
        _check_layer(given)
        weight = given.weight
        shape = (given.input.shape[0], weight.shape[1])
        arguments.require_shape("grad_out", given.grad_out, (weight.dtype,), weight.device, shape)
        arguments.require_shape("slopes", given.slopes, arguments.FLOATS, weight.device, shape)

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
        _kept = _set_layer(args, given, given.slopes)
        grad_out, args.grad_out_stride = with_row_stride(given.grad_out)
        args.grad_out = grad_out.data_ptr()
        args.grad_input, args.grad_weight, args.grad_bias = (
            t.data_ptr() if t.numel() else 0 for t in results
        )
        launcher.launch(args, grad_out)
        return results


forward, activated, backward = _Forward(ForwardInputs), _Activated(ActivatedInputs), _Backward(BackwardInputs)


def _autocast(tensor: Tensor) -> Tensor:
    kind = tensor.device.type
    casts = tensor.dtype in arguments.TABLE_TYPES and kind != "meta" and torch.is_autocast_enabled(kind)
    return tensor.to(torch.get_autocast_dtype(kind)) if casts else tensor


def bucketed_linear(
    input: Tensor,
    buckets: Tensor | BucketGroups,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    max_activation: float = 1.0,
) -> Tensor:
    """out[r] = activation(weight[buckets[r]] @ input[r] + bias[buckets[r]]), activated as in `sparse_linear`.

    The shapes are [rows, in], [rows], [count, out, in] and [count, out]. A bucket outside [0, count) is a bad
    index. Under autocast it computes in the narrow type, as `torch.nn.functional.linear` does.
    """
    chosen, groups = buckets if isinstance(buckets, BucketGroups) else (buckets, None)
    arguments.require_tensors(input=input, buckets=chosen, weight=weight, bias=bias)
    if groups is None and torch.compiler.is_compiling() and weight.dim() == 3:
        # The compiler merges the equal calls of a step's layers, and keeps their result for backward.
        groups = groups_of(chosen, weight.shape[0])
    layer = (_autocast(input), chosen, _autocast(weight), None if bias is None else _autocast(bias), groups)
    if activation is None or (kind := activations.number_of(activation)) == _layouts.NO_ACTIVATION:
        out: Tensor = forward(ForwardInputs(*layer))
    else:
        arguments.require_positive("max_activation", max_activation)
        out = activated(ActivatedInputs(*layer, kind, float(max_activation)))[0]
    return out


class BucketedLinear(nn.Module):
    """`num_buckets` linear layers, each initialised as `nn.Linear` is. It is called with rows and buckets."""

    # A pickled layer may lack these.
    activation: str | None = None
    max_activation = 1.0

    def __init__(
        self,
        in_features: int,
        out_features: int,
        num_buckets: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        activation: str | None = None,
        max_activation: float = 1.0,
    ) -> None:
        super().__init__()
        activations.number_of(activation)
        self.activation, self.max_activation = activation, max_activation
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

    def forward(self, input: Tensor, buckets: Tensor | BucketGroups) -> Tensor:
        return bucketed_linear(
            input,
            buckets,
            self.weight,
            self.bias,
            activation=self.activation,
            max_activation=self.max_activation,
        )

    def extra_repr(self) -> str:
        sizes = f"{self.in_features}, {self.out_features}, {self.num_buckets}, bias={self.bias is not None}"
        return sizes if self.activation is None else f"{sizes}, activation={self.activation}"
