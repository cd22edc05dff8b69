"""Rows wait for their updates while the trainer's loop runs. Every use of them is noticed, so no code of the
trainer's needs to be known."""

import functools
import sys
from typing import Any

from ... import torch as sst


def patch_epoch(definer: Any) -> None:
    definer._train_epoch = sst.optim.deferring()(definer._train_epoch)


@functools.cache
def _patch_lightning(package: Any) -> None:
    package.Trainer.fit = sst.optim.deferring()(package.Trainer.fit)
    original = package.LightningModule.on_validation_model_eval

    @functools.wraps(original)
    def on_validation_model_eval(module: Any) -> None:
        # Leaving a scope catches every row up. Validation's compiled code then meets plain parameters.
        with sst.optim.deferring():
            original(module)

    package.LightningModule.on_validation_model_eval = on_validation_model_eval


def patch_lightning(definer: Any) -> None:
    for name in ("lightning.pytorch", "pytorch_lightning"):
        if name in sys.modules and issubclass(definer, sys.modules[name].LightningModule):
            _patch_lightning(sys.modules[name])
