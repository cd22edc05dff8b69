"""One graph for the net and the loss together, where the few lines between them are known.

It saves the host a third of its time, which is what limits a small net. Without it, each has its own graph.
"""

import functools
import sys
from typing import Any

import torch
from torch import Tensor

from ... import _torch_private as private
from .. import known, summary
from ..digests import Code
from . import trials
from .graph import Region, lambda_as_tensor, lambda_for_loss, training


def _objective(module: Any, net: Any, model: Any, batch: tuple[Tensor, ...], share: Tensor) -> Any:
    *positions, outcome, score, pieces = batch
    config = net.config
    outputs = model(*positions, pieces, config.use_fake_act_quantization, config.use_fake_weight_quantization)
    return module.calculate_sf_loss(
        outputs * model.quantization.nnue2score, score, outcome, config.loss_params, lambda_for_loss(share)
    )


def _lambda(net: Any, step: int, like: Tensor) -> Tensor:
    """Without jitter, lambda needs no scores and draws no random number, so it can be worked out first."""
    share = net.lambda_scheduler.forward(net.config.loss_params, step, net.max_steps, net.training, None)
    return lambda_as_tensor(share, like)


def _fits(net: Any) -> bool:
    scheduler, lambdas = net.lambda_scheduler, net.config.loss_params.lambda_config
    is_hidden = "compute_loss_with_scorenet" in vars(net) or "forward" in vars(scheduler)
    has_hooks = private.has_hooks(scheduler) or private.has_hooks(net.model)
    return not (is_hidden or has_hooks or lambdas.jitter_lambda_batch or lambdas.jitter_lambda_sample)


def patch(definer: Any) -> None:
    original = definer.compute_loss
    module = sys.modules[definer.__module__]

    def net_and_loss(*given: Any) -> Any:
        return _objective(module, *given)

    # Where this graph fails, the net's and the loss's own graphs say why.
    region = Region(net_and_loss, is_quiet=True)

    @functools.wraps(original)
    def compute_loss(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (
            torch.compiler.is_compiling()
            or kwargs
            or not known.holds(
                "objective", definer, type(self), type(getattr(self, "lambda_scheduler", None))
            )
            or not (region.takes(args[0][0]) and _fits(self))
        ):
            return original(self, *args, **kwargs)
        (batch, step), (model, training.is_compiled) = args, private.uncompiled(self.model)
        summary.note_active("graph")
        return region.run((self, model, batch, _lambda(self, step, batch[0])), {})

    definer.compute_loss = compute_loss


def _code(definer: Any, kind: type, scheduler: type) -> Code:
    """The net and `calculate_sf_loss` are still called, so they need not be known."""
    code = Code().add_methods(scheduler, "forward").add_statements(definer.compute_loss)
    return code.add_statements(code.member(kind, "compute_loss_with_scorenet"))


def _try(definer: Any, kind: Any, scheduler: type) -> None:
    module = sys.modules[definer.__module__]
    config = module.NNUELightningConfig(features="HalfKAv2_hm^")
    config.model_config.L1, config.loss_params.lambda_config.end_lambda = 8, 0.5
    net = kind(config, max_epoch=2, num_batches_per_epoch=5)
    us, views = torch.randint(2, (9, 1)).float(), torch.randint(50, (2, 9, 4), dtype=torch.int32)
    batch = (us, 1 - us, *views, torch.rand(9, 1), 99 * torch.randn(9, 1), torch.randint(2, 33, (9,)))
    assert _fits(net)
    trials.require_same_passes(
        net,
        lambda: net.compute_loss(batch, 7),
        lambda: _objective(module, net, net.model, batch, _lambda(net, 7, us)),
    )


known.pieces["objective"] = known.Piece("graph", None, _code, _try)
