"""FBGEMM's fused parameters as a collection's options. Each is followed, or refused by name."""

from typing import Any

import torch
from torch import nn

_DECOUPLED = {("adam", "NONE"), ("adam", "DECOUPLE"), ("exact_row_wise_adagrad", "DECOUPLE")}


def require_decoupled(optimizer: str, mode: str) -> None:
    """For a weight decay that is not 0. FBGEMM's Adam is decoupled unless told otherwise, and its row-wise
    Adagrad on request. Its other optimizers drop the decay."""
    if (optimizer, mode) not in _DECOUPLED:
        raise ValueError(
            f"sparsesmith's tables cannot follow weight_decay for {optimizer} with weight_decay_mode {mode}. "
            "Their decay is decoupled: use Adam or row-wise Adagrad, with "
            "weight_decay_mode=WeightDecayMode.DECOUPLE"
        )


def refuse_pytorchs_decay(module: nn.Module) -> None:
    """PyTorch's Adam adds its decay to the gradient, so an unsharded module would train otherwise."""
    for weight in module.parameters():
        for given in getattr(weight, "_optimizer_kwargs", ()):
            if given.get("weight_decay") and "weight_decay_mode" not in given:
                raise ValueError(
                    "the weight_decay of apply_optimizer_in_backward adds to the gradient, but that of "
                    "sparsesmith's tables is decoupled; give it in fused_params, or add "
                    "weight_decay_mode=WeightDecayMode.DECOUPLE"
                )


def rule_in(fused_params: dict[str, Any]) -> tuple[str, str]:
    """Gives the optimizer and the mode of its weight decay."""
    mode = getattr(fused_params.get("weight_decay_mode"), "name", "NONE")
    return str(fused_params.get("optimizer", "exact_sgd")), mode


def options_from(fused_params: dict[str, Any]) -> dict[str, Any]:
    """The defaults are FBGEMM's."""
    given = {
        name: value for name, value in fused_params.items() if name not in ("optimizer", "weight_decay_mode")
    }
    output_dtype = given.pop("output_dtype", None)
    beta1, beta2 = given.pop("betas", (0.9, 0.999))
    options = {
        "optimizer": rule_in(fused_params)[0],
        "lr": given.pop("learning_rate", 0.01),
        "eps": given.pop("eps", 1e-8),
        "betas": (given.pop("beta1", beta1), given.pop("beta2", beta2)),
        "weight_decay": given.pop("weight_decay", 0.0),
        "output_dtype": torch.float32 if output_dtype is None else output_dtype.as_dtype(),
    }
    if options["weight_decay"]:
        require_decoupled(*rule_in(fused_params))
    if given.get("stochastic_rounding"):
        del given["stochastic_rounding"]
    if getattr(given.get("bounds_check_mode"), "name", None) == "FATAL":
        del given["bounds_check_mode"]
    if given:
        raise ValueError(f"sparsesmith's tables cannot follow these fused parameters: {given}")
    return options
