"""From functions to custom ops. Each op's tensors come first among its arguments.

An op's flags say which gradients it should prepare for. Python code cannot always tell: `vmap` hides
`requires_grad` behind a wrapper, and a trace freezes what it saw. So the flags are decided again in the op's
Autograd kernel, where the tensors are the ones that autograd records.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._eager import are_plain, check_once, may_skip_dispatcher, require_memory
from ._launch import Shapes

_LIBRARY = torch.library.Library("sparsesmith", "DEF")

Function = Callable[..., Any]


def _define(schema: str, run: Function, fake: Function) -> tuple[Any, Function, int]:
    """Gives the op, the kernel that checks its tensors' memory and calls `run`, and the number of tensors."""
    name = schema[: schema.index("(")]
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.sparsesmith, name).default
    names = [argument.name for argument in op._schema.arguments if "Tensor" in str(argument.type)]

    def kernel(*inputs: Any) -> Any:
        if not are_plain(inputs[: len(names)]):
            for tensor_name, tensor in zip(names, inputs, strict=False):
                require_memory(tensor_name, tensor)
        return run(*inputs)

    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"sparsesmith::{name}", fake, lib=_LIBRARY)
    return op, kernel, len(names)


def _refuse_tangents(tensors: Sequence[Tensor | None]) -> None:
    """A custom op would drop a forward-mode derivative without a word."""
    if forward_ad._current_level >= 0 and any(
        tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors
    ):
        raise NotImplementedError("sparsesmith's operations have no forward-mode derivative")


def define_op(
    schema: str,
    run: Function,
    fake: Function,
    decide: Function,
    remember: Function | None = None,
    differentiate: Function | None = None,
    eager_forward: Function | None = None,
) -> Function:
    """Defines a forward op, and gives a function with its arguments that skips the dispatcher where it may.

    `decide(*inputs)` gives the inputs with their flags set for the gradients that are wanted, and refuses any
    that the op lacks. `remember(ctx, inputs, output)` and `differentiate(ctx, *gradients)` are the halves of
    an autograd function. `eager_forward(ctx, *inputs)` replaces `run` and `remember` in plain eager calls.
    """
    op, _, tensor_count = _define(schema, run, fake)

    def below_autograd(keyset: Any, *inputs: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keyset & torch._C._after_autograd_keyset, *inputs)

    class Sparsesmith(torch.autograd.Function):
        """Its last input is the dispatcher's key set, or None where the dispatcher is skipped."""

        @staticmethod
        def forward(ctx: Any, *given: Any) -> Any:
            inputs, keyset = given[:-1], given[-1]
            if keyset is None and eager_forward is not None:
                return eager_forward(ctx, *inputs)
            output = run(*inputs) if keyset is None else below_autograd(keyset, *inputs)
            assert remember is not None, "`decide` must refuse every gradient of an op that has none"
            remember(ctx, inputs, output)
            return output

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> Any:
            assert differentiate is not None
            return *differentiate(ctx, *gradients), None

    def autograd_kernel(keyset: Any, *inputs: Any) -> Any:
        _refuse_tangents(inputs[:tensor_count])
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs[:tensor_count]):
            return Sparsesmith.apply(*decide(*inputs), keyset)
        return below_autograd(keyset, *inputs)

    _LIBRARY.impl(op, autograd_kernel, "Autograd", with_keyset=True)
    # The Python wrapper round `apply` only serves transforms that `may_skip_dispatcher` rules out.
    apply_eagerly = super(torch.autograd.Function, Sparsesmith).apply  # type: ignore[misc]

    def call(*given: Any) -> Any:
        inputs = decide(*given)
        if not may_skip_dispatcher(inputs[:tensor_count]):
            return op(*inputs)
        return (
            apply_eagerly(*inputs, None) if remember is not None and torch.is_grad_enabled() else run(*inputs)
        )

    return call


class BackwardOp:
    """A backward pass as an op, which has no derivative of its own.

    `shapes` checks the op's arguments, and gives the shapes of its results. They have the type of the first
    argument, unless the last is given another. `run` takes what `plan` makes of the arguments, by default
    those shapes, and then the arguments. Saved tensors may have been cast or replaced since the forward pass,
    so every call is checked.
    """

    def __init__(
        self,
        schema: str,
        run: Function,
        shapes: Callable[..., Shapes],
        plan: Function | None = None,
        last_dtype: torch.dtype | None = None,
    ) -> None:
        def run_op(*arguments: Any) -> Any:
            return self._run(*[tuple(given) if isinstance(given, list) else given for given in arguments])

        def fake(gradient: Tensor, *rest: Any) -> Sequence[Tensor]:
            results = [gradient.new_empty(shape) for shape in shapes(gradient, *rest)]
            results[-1] = results[-1].to(last_dtype or gradient.dtype)
            return results if schema.endswith("[]") else tuple(results)

        self._planned_run, self._plan = run, plan or shapes
        self._op, self._kernel, self._tensor_count = _define(schema, run_op, fake)
        torch.library.register_autograd(self._op, _refuse_second_derivative, lib=_LIBRARY)

    def _run(self, *arguments: Any, **hints: Any) -> Any:
        count = self._tensor_count
        return self._planned_run(
            check_once(self._plan, arguments[:count], *arguments[count:]), *arguments, **hints
        )

    def __call__(self, *arguments: Any, is_sparse: bool = False, **hints: Any) -> Any:
        """`hints` reach `run` only where the dispatcher is skipped. An op cannot give a sparse result, so a
        call that `is_sparse` does the dispatcher's work itself."""
        tensors = arguments[: self._tensor_count]
        if may_skip_dispatcher(tensors) and not torch.is_grad_enabled():
            return self._run(*arguments, **hints)
        _refuse_tangents(tensors)
        if not is_sparse:
            return self._op(*arguments)
        if torch.is_grad_enabled():
            _refuse_second_derivative()
        return self._kernel(*map(_materialised, tensors), *arguments[self._tensor_count :])


def _refuse_second_derivative(*_: Any) -> None:
    raise NotImplementedError("sparsesmith's operations have no second derivative")


def _materialised(tensor: Tensor | None) -> Tensor | None:
    if tensor is None:
        return None
    return (
        torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        if tensor._is_zerotensor()
        else tensor.resolve_neg()
    )


def tied_to_inputs(ctx: Any, gradient: Tensor) -> Tensor:
    """For the backward pass of an op that is not linear in its table, which its saved state hides.

    Under `create_graph=True` the gradient is made to depend on the leaves behind the op's inputs, so that a
    second derivative meets the backward op's refusal instead of coming out as zero.
    """
    if not torch.is_grad_enabled():
        return gradient
    nodes, seen = [ctx], set()
    while nodes:
        node = nodes.pop()
        if hasattr(node, "variable"):
            gradient = gradient + node.variable.unsqueeze(0)[:0].sum().to(gradient)
        fresh = {parent for parent, _ in node.next_functions if parent is not None} - seen
        seen |= fresh
        nodes += fresh
    return gradient
