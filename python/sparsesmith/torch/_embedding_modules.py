"""PyTorch's embedding modules, with our kernels. Their arguments and state dicts are PyTorch's.

Pickled models name this module, so it stays at this path.
"""

import contextlib
import functools
from types import FunctionType, MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .._messages import say_once
from .._native import BadIndexError
from ._core.eager import may_skip_dispatcher
from ._embeddings.embedding import embedding, embedding_bag, look_up_rows

Model = TypeVar("Model", bound=nn.Module)


class Embedding(nn.Embedding):
    """A negative index gives zeros, unless `convert` made the module."""

    __constants__ = [*nn.Embedding.__constants__, "raises_as_pytorch"]  # noqa: RUF012
    raises_as_pytorch = False

    def forward(self, input: Tensor) -> Tensor:
        options = (self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse)
        if not self.raises_as_pytorch:
            return embedding(input, self.weight, *options)
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return nn.functional.embedding(input, self.weight, *options)
        return self._forward_or_raise_as_pytorch(input)

    @torch.jit.unused
    def _forward_or_raise_as_pytorch(self, input: Tensor) -> Tensor:
        options = (self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse)
        try:
            return look_up_rows(input, self.weight, *options, negative_is_bad=True)
        except _REFUSALS as error:
            _raise_if_from_gpu(error, self.weight)
        return super().forward(input)


class EmbeddingBag(nn.EmbeddingBag):
    __constants__ = [*nn.EmbeddingBag.__constants__, "raises_as_pytorch"]  # noqa: RUF012
    raises_as_pytorch = False

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return self._look_up(input, offsets, per_sample_weights, self.include_last_offset)
        if self.raises_as_pytorch:
            return self._forward_or_raise_as_pytorch(input, offsets, per_sample_weights)
        return self._look_up(input, offsets, per_sample_weights, self.include_last_offset)

    def _look_up(
        self,
        input: Tensor,
        offsets: Tensor | None,
        per_sample_weights: Tensor | None,
        include_last_offset: bool,
    ) -> Tensor:
        options = (self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse)
        return embedding_bag(
            input,
            self.weight,
            offsets,
            *options,
            per_sample_weights,
            include_last_offset,
            self.padding_idx,
        )

    @torch.jit.unused
    def _forward_or_raise_as_pytorch(
        self, input: Tensor, offsets: Tensor | None, per_sample_weights: Tensor | None
    ) -> Tensor:
        # Our kernels take weights of any floating type, and PyTorch's only those of the table's.
        is_served = (
            not isinstance(per_sample_weights, Tensor) or per_sample_weights.dtype == self.weight.dtype
        )
        has_last = self.include_last_offset and _is_flat(input) and _is_flat(offsets)
        # PyTorch's GPU kernel adds any indices past the last offset to the last bag. Only some of its CPU
        # kernels do, so PyTorch itself gets such a batch there.
        if has_last and offsets is not None and offsets.is_cpu and may_skip_dispatcher((offsets,)):
            is_served = is_served and int(offsets[-1]) == len(input)
        if is_served:
            try:
                if has_last and offsets is not None and offsets.shape[0] > 1:
                    return self._look_up(input, offsets[:-1], per_sample_weights, False)
                return self._look_up(input, offsets, per_sample_weights, self.include_last_offset)
            except _REFUSALS as error:
                _raise_if_from_gpu(error, self.weight)
        return super().forward(input, offsets, per_sample_weights)


# After one of these, a converted module lets PyTorch have the call, and so raise its own error.
_REFUSALS = (TypeError, ValueError, NotImplementedError, BadIndexError)
_OURS: dict[type[nn.Module], type[nn.Module]] = {nn.Embedding: Embedding, nn.EmbeddingBag: EmbeddingBag}


def _is_flat(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_nested and value.dim() == 1 and value.shape[0] > 0


def _raise_if_from_gpu(error: Exception, weight: Tensor) -> None:
    """On a GPU a bad index belongs to an earlier call, so repeating this one would hide it."""
    if isinstance(error, BadIndexError) and weight.is_cuda:
        raise error


def _modules_of(model: nn.Module) -> list[nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, not {type(model).__name__}")
    return list(model.modules())


def _change_class(module: nn.Module, kind: type[nn.Module]) -> None:
    """A library that offloads or places a model sets a wrapper on each module, which keeps the old class's
    bound `forward` in an attribute, in a partial's arguments or in a closure."""
    old, seen, found = MethodType(type(module).forward, module), set[int](), []
    module.__class__ = kind

    def rebound(value: Any) -> Any:
        if isinstance(value, MethodType) and value == old:
            found.append(value)
            return MethodType(kind.forward, module)
        if not isinstance(value, FunctionType | functools.partial) or id(value) in seen:
            return value
        seen.add(id(value))
        vars(value).update({name: rebound(item) for name, item in vars(value).items()})
        if isinstance(value, functools.partial):
            keywords = {name: rebound(item) for name, item in value.keywords.items()}
            value.__setstate__((rebound(value.func), tuple(map(rebound, value.args)), keywords, vars(value)))  # type: ignore[attr-defined]
            return value
        value.__defaults__ = value.__defaults__ and tuple(map(rebound, value.__defaults__))
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is empty.
                cell.cell_contents = rebound(cell.cell_contents)
        return value

    vars(module).update({name: rebound(value) for name, value in vars(module).items()})
    if "forward" in vars(module) and not found:
        say_once(
            f"a {kind.__name__} has a `forward` of its own, in which no call of its class's was found, so "
            "convert and revert may not change what it runs; call them before wrapping"
        )


def convert(model: Model) -> Model:
    """Makes each nn.Embedding and nn.EmbeddingBag of `model` run our kernels, in place, and gives the model.

    Only the modules' class changes, so ties, hooks, optimizers and state dicts stay as they are. Modules of a
    subclass are left alone.
    """
    for module in _modules_of(model):
        if type(module) in _OURS:
            _change_class(module, _OURS[type(module)])
            vars(module)["raises_as_pytorch"] = True
    return model


def revert(model: Model) -> Model:
    """Makes each of our Embedding and EmbeddingBag modules PyTorch's own, in place, and gives the model."""
    theirs = {ours: original for original, ours in _OURS.items()}
    for module in _modules_of(model):
        if type(module) in theirs:
            _change_class(module, theirs[type(module)])
            vars(module).pop("raises_as_pytorch", None)
    return model
