"""The one way to define an operation's pass: a subclass of `Op`, with a NamedTuple of its inputs.

An op's flags say which gradients it should prepare for. Python code cannot always tell: `vmap` hides
`requires_grad` behind a wrapper, and a trace freezes what it saw. So the flags are decided again in the op's
Autograd kernel, where the tensors are the ones that autograd records.
"""

from collections.abc import Hashable, Sequence
from operator import itemgetter
from typing import Annotated, Any, Generic, NoReturn, TypeVar, get_type_hints

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ... import _torch_private as private
from .eager import are_plain, is_plain_mode, plain_shapes, require_memory

# A size that torch.compile may keep symbolic.
Size = Annotated[int, "SymInt"]

LIBRARY = torch.library.Library("sparsesmith", "DEF")
_SCHEMA_TYPES: dict[object, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    int: "int",
    Size: "SymInt",
    float: "float",
    bool: "bool",
    torch.dtype: "ScalarType",
    tuple[Size, ...]: "SymInt[]",
    tuple[float, ...]: "float[]",
    tuple[bool, ...]: "bool[]",
    tuple[Tensor, ...]: "Tensor[]",
    tuple[Tensor | None, ...]: "Tensor?[]",
}
_MOST_PLANS = 1024
# It has the tag that keeps an op out of inductor's CUDA graphs, if this version of PyTorch has one.
CUDAGRAPH_UNSAFE = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []

Inputs = TypeVar("Inputs", bound=tuple[Any, ...])


class Op(Generic[Inputs]):
    """A custom op that skips the dispatcher where it may. It is called with its inputs, tensors first.

    A forward op names the inputs that it has gradients for in `trained`, and gives `remember` and
    `differentiate`. Any other op raises an error if it is differentiated. An op with a list of tensors gives
    `planned` and `leaves` itself, and is called through `dispatched` or `call_plainly`.
    """

    name: str
    results: str
    trained: tuple[str, ...] = ()
    tags: Sequence[torch.Tag] = ()

    def check(self, inputs: Inputs) -> None:
        """Raises unless the inputs suit each other. It may see fake tensors."""

    def allocate(self, inputs: Inputs) -> Any:
        """The results, with no content. It may see fake tensors."""
        raise NotImplementedError

    def plan(self, inputs: Inputs) -> Any:
        """What follows from the inputs' shapes, types and settings. It is kept for inputs like these."""
        raise NotImplementedError

    def run(self, planned: Any, inputs: Inputs) -> Any:
        raise NotImplementedError

    def global_settings(self, inputs: Inputs) -> Hashable:
        """Those of PyTorch's switches that `plan` reads."""
        return torch.are_deterministic_algorithms_enabled()

    def decide(self, inputs: Inputs) -> Inputs:
        """Sets the flags for the gradients that are wanted, and refuses any that the op lacks."""
        return inputs

    def leaves(self, inputs: Inputs, is_plain: bool) -> Sequence[Tensor | None]:
        """The tensors that autograd sees, and that `differentiate` has gradients for."""
        return self._trained_in(inputs)  # type: ignore[no-any-return]

    def remember(self, ctx: Any, inputs: Inputs, results: Any) -> None:
        """Saves what `differentiate` needs."""

    def run_and_remember(self, ctx: Any, planned: Any, inputs: Inputs) -> Any:
        """What a plain eager call does under autograd."""
        results = self.run(planned, inputs)
        self.remember(ctx, inputs, results)
        return results

    def differentiate(self, ctx: Any, *gradients: Any) -> Sequence[Tensor | None]:
        """The gradients of the leaves, from those of the results."""
        raise NotImplementedError("sparsesmith's operations have no second derivative")

    def __init__(self, inputs_type: type[Inputs]) -> None:
        kinds = {
            name: _SCHEMA_TYPES[kind]
            for name, kind in get_type_hints(inputs_type, include_extras=True).items()
        }
        self._inputs_type = inputs_type
        self._tensor_names = [name for name, kind in kinds.items() if kind.startswith("Tensor")]
        self._tensor_count = len(self._tensor_names)
        self._trained_in = itemgetter(*map(self._tensor_names.index, self.trained or self._tensor_names))
        self._plans: dict[Hashable, Any] = {}
        self._function = _autograd_function(self)
        self._apply_eagerly = private.bare_apply(self._function)

        # An input added after its op's release has a default, so old programs load.
        optional = inputs_type._field_defaults  # type: ignore[attr-defined]
        parameters = ", ".join(
            f"{kind} {name}" + (f"={optional[name]}".replace("()", "[]") if name in optional else "")
            for name, kind in kinds.items()
        )
        LIBRARY.define(
            f"{self.name}({parameters}) -> {self.results}", tags=(torch.Tag.pt2_compliant_tag, *self.tags)
        )
        self.dispatched = getattr(torch.ops.sparsesmith, self.name).default
        LIBRARY.impl(self.name, self._kernel, "CompositeExplicitAutograd")
        LIBRARY.impl(self.name, self._autograd_kernel, "Autograd", with_keyset=True)
        torch.library.register_fake(f"sparsesmith::{self.name}", self._fake, lib=LIBRARY)

    def __call__(self, inputs: Inputs) -> Any:
        """The flags must be as `decide` would set them."""
        planned = self.planned_if_plain(inputs)
        if planned is None:
            if not torch.compiler.is_compiling() and private.is_jit_tracing():
                # torch.jit.trace checks its trace against a second one without gradients.
                with torch.no_grad():
                    inputs = self.decide(inputs)
            return self.dispatched(*inputs)
        return self.call_plainly(planned, inputs)

    def call_plainly(self, planned: Any, inputs: Inputs) -> Any:
        """Skips the dispatcher, which is right only for plain tensors in plain mode."""
        if torch.is_grad_enabled():
            return self._apply_eagerly(None, planned, inputs, *self.leaves(inputs, True))
        return self.run(planned, inputs)

    def call_for_sparse_result(self, inputs: Inputs) -> Any:
        """A custom op cannot give a sparse result, so this does the dispatcher's work itself."""
        tensors, settings = inputs[: self._tensor_count], inputs[self._tensor_count :]
        _refuse_tangents(tensors)
        if torch.is_grad_enabled():
            self.differentiate(None)
        return self._kernel(*map(_materialised, tensors), *settings)

    def planned_if_plain(self, inputs: Inputs) -> Any:
        """The plan, or None unless the call may skip the dispatcher."""
        if not is_plain_mode() or (shapes := plain_shapes(inputs[: self._tensor_count])) is None:
            return None
        key = (self.global_settings(inputs), inputs[self._tensor_count :], *shapes)
        return self._plans.get(key) or self._add_plan(key, inputs)

    def planned(self, inputs: Inputs) -> Any:
        """Checks and plans once. Backward ops need it too: a saved tensor may have been cast since."""
        shapes = [None if t is None else (t.shape, t.dtype, t.device) for t in inputs[: self._tensor_count]]
        key = (self.global_settings(inputs), inputs[self._tensor_count :], *shapes)
        return self._plans.get(key) or self._add_plan(key, inputs)

    def _add_plan(self, key: Hashable, inputs: Inputs) -> Any:
        self.check(inputs)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        planned = self._plans[key] = self.plan(inputs)
        return planned

    def below_autograd(self, keyset: Any, inputs: Inputs) -> Any:
        return private.redispatch_below_autograd(self.dispatched, keyset, inputs)

    def _named(self, given: Sequence[Any]) -> Inputs:
        return self._inputs_type(*[tuple(value) if isinstance(value, list) else value for value in given])

    def _tensors(self, given: Sequence[Any]) -> list[Tensor | None]:
        return [t for own in given[: self._tensor_count] for t in (own if isinstance(own, list) else [own])]

    def _kernel(self, *given: Any) -> Any:
        inputs = self._named(given)
        if not are_plain(self._tensors(given)):
            for name, tensor in zip(self._tensor_names, given, strict=False):
                require_memory(name, None if isinstance(tensor, list) else tensor)
        return self.run(self.planned(inputs), inputs)

    def _fake(self, *given: Any) -> Any:
        inputs = self._named(given)
        self.check(inputs)
        return self.allocate(inputs)

    def _autograd_kernel(self, keyset: Any, *given: Any) -> Any:
        inputs, tensors = self._named(given), self._tensors(given)
        _refuse_tangents(tensors)
        if not (torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)):
            return self.below_autograd(keyset, inputs)
        if private.are_transforms_active():
            refuse_transform()
        results = self._function.apply(keyset, None, self.decide(inputs), *self.leaves(inputs, False))
        return list(results) if self.results.endswith("[]") else results


def _autograd_function(op: Op[Any]) -> Any:
    class Sparsesmith(torch.autograd.Function):
        """Autograd sees only the trained tensors. It has a key set from the dispatcher, or else a plan."""

        @staticmethod
        def forward(ctx: Any, keyset: Any, planned: Any, inputs: Any, *trained: Tensor | None) -> Any:
            if keyset is None:
                results = op.run_and_remember(ctx, planned, inputs)
            else:
                results = op.below_autograd(keyset, inputs)
                op.remember(ctx, inputs, results)
            # Autograd would not look for tensors inside a list.
            return tuple(results) if type(results) is list else results

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> Any:
            return None, None, None, *op.differentiate(ctx, *gradients)

    return Sparsesmith


def refuse_transform() -> NoReturn:
    """A custom op's derivative does not run under torch.func, which would fail in its own words."""
    raise NotImplementedError(
        "sparsesmith's operations cannot be differentiated by torch.func's grad, vjp or jacrev; use "
        "torch.autograd.grad or backward()"
    )


def _refuse_tangents(tensors: Sequence[Tensor | None]) -> None:
    """A custom op would drop a forward-mode derivative without a word."""
    if private.is_forward_ad_active() and any(
        tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors
    ):
        raise NotImplementedError("sparsesmith's operations have no forward-mode derivative")


def _materialised(tensor: Tensor | None) -> Tensor | None:
    if tensor is None:
        return None
    return (
        torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        if private.is_lazy_zero(tensor)
        else tensor.resolve_neg()
    )


def tied_to_inputs(ctx: Any, gradient: Tensor) -> Tensor:
    """For the backward pass of an op that is not linear in its table, which its saved state hides.

    Under `create_graph=True` the gradient is made to depend on the leaves behind the op's inputs, so that a
    second derivative meets the backward op's refusal instead of coming out as zero.
    """
    if not torch.is_grad_enabled():
        return gradient
    nodes = [ctx]
    seen: set[Any] = set()
    while nodes:
        node = nodes.pop()
        if hasattr(node, "variable"):
            gradient = gradient + node.variable.unsqueeze(0)[:0].sum().to(gradient)
        fresh = {parent for parent, _ in node.next_functions if parent is not None} - seen
        seen |= fresh
        nodes += fresh
    return gradient
