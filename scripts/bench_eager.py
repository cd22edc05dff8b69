"""Times what an eager call costs the host, on problems whose kernels take next to no time.

python scripts/bench_eager.py [--device cuda]
"""

import argparse
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import sparsesmith.torch as sst

ROUNDS, CALLS = 40, 100


def layers(device: str) -> dict[str, tuple[Callable[[], Sequence[Tensor]], list[Tensor]]]:
    """Each operation as a function, with the tensors that it trains."""
    weight, other, virtual, bias, layer = (
        torch.ones(shape, device=device, requires_grad=True)
        for shape in ((8, 12), (8, 12), (2, 12), (12,), (4, 12))
    )
    indices = torch.zeros(2, 2, dtype=torch.int32, device=device)
    us, buckets = torch.ones(2, 1, device=device), torch.zeros(2, dtype=torch.int64, device=device)
    positions = (us, 1 - us, indices, indices, buckets)

    def composed() -> Sequence[Tensor]:
        return sst.composed_feature_transform(
            *positions, [weight, other], bias, 1.0, 4, virtual_weights=[None, virtual], weight_scale=256
        )

    return {
        "sparse-linear": (lambda: [sst.sparse_linear(indices, weight, bias)], [weight, bias]),
        "double-transformer": (
            lambda: sst.double_feature_transform(*positions, weight, bias, 1.0, 4),
            [weight, bias],
        ),
        "composed-transformer": (composed, [weight, other, virtual, bias]),
        "embedding": (lambda: [sst.embedding(indices, weight)], [weight]),
        "embedding-bag": (lambda: [sst.embedding_bag(indices, weight)], [weight]),
        "embedding-linear": (lambda: [sst.embedding_linear(indices, weight, layer)], [weight, layer]),
    }


def least_microseconds(call: Callable[[], object], device: str) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        times.append((time.perf_counter() - start) * 1e6 / CALLS)
        if device != "cpu":
            torch.cuda.synchronize()
    return min(times)


def show(name: str, forward: Callable[[], Sequence[Tensor]], trained: list[Tensor], device: str) -> None:
    upstream = [torch.ones_like(out) for out in forward()]
    both = least_microseconds(lambda: torch.autograd.grad(forward(), trained, upstream), device)
    print(f"{name:22} forward {least_microseconds(forward, device):6.1f} us, with backward {both:6.1f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    # Handing the backward pass to another thread costs more, and varies more, than all of the rest.
    with torch.autograd.set_multithreading_enabled(False):
        for name, (forward, trained) in layers(device).items():
            show(name, forward, trained, device)


if __name__ == "__main__":
    main()
