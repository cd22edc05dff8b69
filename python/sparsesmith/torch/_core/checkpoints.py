"""Checkpoints of earlier releases under torch.distributed.checkpoint, which refuses one that lacks a key."""

from collections.abc import Container, Mapping

from torch import Tensor

from ... import _torch_private as private
from ..._messages import say_once


def _is_loaded(key: str, wanted: Mapping[str, object], saved: Container[str]) -> bool:
    name = key.rpartition(".")[2]
    stem = key.removesuffix(name)
    if name == "step" and stem + "is_swapped" in saved and stem + "is_swapped" not in wanted:
        raise ValueError(
            "this checkpoint has a Ranger in eval mode, from a release whose flag for that would be "
            "dropped. Convert it with torch.distributed.checkpoint.format_utils.dcp_to_torch_save, and load "
            "the result"
        )
    # Release 0.2 saved neither a collection's rate nor, under TorchRec, its step count. FBGEMM has no such
    # count.
    is_newer = stem + "seed" in saved if name == "lr" else name == "iter" and ".weight." in stem
    if key in saved or not (is_newer and type(wanted[key]) is Tensor):
        return True
    return say_once(f"the checkpoint has no `{name}` for some tables, so those keep their present value")


def allow_older_checkpoints() -> None:
    """Call it when a state dict is made, since a checkpoint is loaded into one."""
    private.filter_checkpoint_loads(_is_loaded)
