"""AdamW with clipping beside PyTorch's fused one, on dense gradients, and beside a plain copy."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import sparsesmith.torch as sst

from . import timing

# These are the parameters of nnue-pytorch's default net.
SHAPES = [
    (59808, 1032),
    (4560, 1032),
    (24576, 1032),
    (768, 1032),
    (1032,),
    (256, 1024),
    (256,),
    (32, 1024),
    (32,),
    (256, 64),
    (256,),
    (8, 128),
    (8,),
]
# A step reads the gradient twice, and both reads and writes the weight and the two moments.
PASSES = 8


def _parameters() -> list[Tensor]:
    torch.manual_seed(0)
    weights = [torch.randn(shape, device="cuda") for shape in SHAPES]
    for weight in weights:
        weight.grad = torch.randn_like(weight) * 1e-5
    return weights


def _as_pass(step: Callable[[], object], results: Sequence[Tensor]) -> timing.Pass:
    def run(batch: int) -> Sequence[Tensor]:
        step()
        return results

    return run


def compare(budget: str | None) -> timing.Times:
    """The copy moves as many bytes as the update."""
    ours, theirs = _parameters(), _parameters()
    optimizer, peer = sst.optim.AdamW(ours, max_grad_norm=2.0), torch.optim.AdamW(theirs, fused=True)

    def peer_step() -> None:
        torch.nn.utils.clip_grad_norm_(theirs, 2.0)
        peer.step()

    if budget:
        sst.tune(optimizer.step, budget=budget)
    source, target = torch.zeros(2, PASSES // 2 * sum(weight.numel() for weight in ours), device="cuda")
    # A tune has stepped our side, and the comparison needs both at the same start.
    for weight, start in zip(ours, theirs, strict=True):
        weight.copy_(start)
    optimizer.state.clear()
    return timing.compare(
        {
            "sparsesmith": _as_pass(optimizer.step, ours),
            "PyTorch fused, with clip_grad_norm_": _as_pass(peer_step, theirs),
            "a copy of as many bytes": _as_pass(lambda: target.copy_(source), []),
        }
    )


def compare_sparse() -> timing.Times:
    """Plain SGD on the sparse gradient of 4,096 lookups in a table of 10 million x 64."""
    torch.manual_seed(0)
    ours, rows = torch.randn(10**7, 64, device="cuda"), torch.randint(10**7, (4096,), device="cuda")
    theirs = ours.clone().requires_grad_()
    torch.nn.functional.embedding(rows, theirs, sparse=True).sum().backward()
    ours.grad = theirs.grad
    return timing.timed(
        {
            "sparsesmith": _as_pass(sst.optim.SGD([ours]).step, []),
            "PyTorch": _as_pass(torch.optim.SGD([theirs]).step, []),
        }
    )
