"""A collection and its optimizer beside the oracle."""

import torch
from collection_oracle import Oracle, assert_near

import sparsesmith.torch as sst

SHAPES, ROWS, FEATURES = [(3, 8), (500, 20), (70, 4)], [3, 3, 500, 70], [2, 1, 1]
SETTINGS = {"eps": 1e-2, "weight_decay": 0.1, "betas": (0.8, 0.95)}


def collection(mode="sum", device="cpu", **options):
    options |= {"device": device, "features": FEATURES}
    if mode is None:
        return sst.EmbeddingCollection([(rows, 12) for rows, _ in SHAPES], **options)
    return sst.EmbeddingBagCollection(SHAPES, mode, **options)


def beside_oracle(mode, rule, device, in_backward=False):
    """Gives the collection, its optimizer and the oracle. With `in_backward` the optimizer is idle."""
    if in_backward:
        tables = collection(mode, device, optimizer=rule, lr=0.1, **SETTINGS)
        optimizer = torch.optim.SGD(tables.parameters(), 1e6)
    else:
        tables = collection(mode, device)
        optimizer = sst.optim.TableOptimizer(tables, rule, 0.1, **SETTINGS)
    return tables, optimizer, Oracle(tables.weights, mode, rule, [0, 0, 1, 2], **SETTINGS)


def loss_of(out):
    return out.sin().sum()


def backward_on_both(tables, oracle, *batches):
    for side in (tables, oracle):
        sum(loss_of(side(*batch)) for batch in batches).backward()


def step_both(tables, optimizer, oracle, lr=0.1):
    optimizer.step()
    oracle.step(lr)
    assert_near(tables.weights, oracle.weights, 1e-4)
