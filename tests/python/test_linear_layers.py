"""SparseLinear, and the drop-in on a linear layer that is given sparse batches."""

import copy
import io

import oracle
import pytest
import torch
from torch import nn

import sparsesmith
import sparsesmith.torch as sst
from sparsesmith import _messages

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.fixture(autouse=True)
def said(monkeypatch):
    monkeypatch.setattr(_messages, "_said", set())
    return _messages._said


def dense_batch(device, rows=9):
    batch = oracle.on_grid(rows, 50, device=device) * (torch.rand(rows, 50, device=device) < 0.2)
    batch[::4] = 0
    return batch


def shuffled_with_repeats(batch):
    sparse = batch.to_sparse()
    order = torch.randperm(2 * sparse._nnz())
    return torch.sparse_coo_tensor(
        sparse.indices().repeat(1, 2)[:, order], sparse.values().repeat(2)[order] / 2, batch.shape
    )


def padded(batch):
    columns = (batch == 0).int().argsort(dim=1, stable=True)
    values = batch.gather(1, columns)
    return columns.masked_fill(values == 0, -1), values


FORMS = {
    "coo": lambda batch: [batch.to_sparse()],
    "uncoalesced": lambda batch: [shuffled_with_repeats(batch)],
    "csr": lambda batch: [batch.to_sparse_csr()],
    "padded": padded,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("rows", "bias"), [(9, True), (9, False), (1, True), (0, True)])
def test_it_equals_nn_linear_and_copies_nothing(device, said, form, rows, bias):
    theirs, ours = nn.Linear(50, 12, bias).to(device), sst.SparseLinear(50, 12, bias).to(device)
    ours.load_state_dict(theirs.state_dict())
    batch, address = dense_batch(device, rows), ours.weight.data_ptr()
    results = [ours(*FORMS[form](batch)), theirs(batch)]
    upstream = oracle.on_grid(rows, 12, device=device)
    torch.autograd.backward(results, [upstream, upstream])
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*([p.grad for p in layer.parameters()] for layer in (ours, theirs)))
    assert not said and ours.weight.data_ptr() == address and ours.weight.grad.stride() == (1, 12)


def test_it_starts_as_nn_linear_does_and_survives_copies(said):
    layers = []
    for kind in (nn.Linear, sst.SparseLinear):
        torch.manual_seed(1)
        layers.append(kind(50, 12))
    theirs, ours = layers
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    torch.save(ours, saved := io.BytesIO())
    assigned = sst.SparseLinear(50, 12)
    assigned.load_state_dict(copy.deepcopy(theirs.state_dict()), assign=True)
    batch = dense_batch("cpu")
    for layer in (
        copy.deepcopy(ours),
        torch.load(io.BytesIO(saved.getvalue()), weights_only=False),
        assigned,
    ):
        with torch.inference_mode():
            torch.testing.assert_close(layer(batch.to_sparse()), theirs(batch))
        layer(batch.to_sparse()).sum().backward()
    assert not said


def test_a_fused_optimizer_resumes_from_nn_linears_state(device):
    theirs, ours = nn.Linear(50, 12).to(device), sst.SparseLinear(50, 12).to(device)
    optimizers = [torch.optim.AdamW(layer.parameters(), 0.1, fused=True) for layer in (theirs, ours)]

    def step(layer, optimizer, batch):
        optimizer.zero_grad()
        layer(batch).square().sum().backward()
        optimizer.step()

    step(theirs, optimizers[0], dense_batch(device))
    ours.load_state_dict(theirs.state_dict())
    optimizers[1].load_state_dict(copy.deepcopy(optimizers[0].state_dict()))
    batch = dense_batch(device)
    step(theirs, optimizers[0], batch)
    step(ours, optimizers[1], batch.to_sparse())
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_a_weight_that_another_tensor_shares_is_copied_and_that_is_said(said):
    layer, shared = sst.SparseLinear(50, 12), torch.ones(12, 50)
    layer.weight = nn.Parameter(shared)
    for _ in range(2):
        layer(dense_batch("cpu").to_sparse())
        sst.sparse_linear(torch.zeros(1, 1, dtype=torch.int32), shared.t())
    assert layer.weight.data_ptr() == shared.data_ptr()
    assert ["is copied at each call" in message for message in said] == [True]


def test_other_inputs_run_as_nn_linear_or_are_refused(said):
    layer, batch = sst.SparseLinear(50, 12), dense_batch("cpu")
    torch.testing.assert_close(layer(batch), layer(batch.to_sparse()))
    assert ["runs as nn.Linear" in message for message in said] == [True]
    with pytest.raises(ValueError, match="49 columns, but in_features is 50"):
        layer(batch[:, 1:].to_sparse())
    with pytest.raises(ValueError, match="values go with"):
        layer(batch.to_sparse(), batch)
    with pytest.raises(sparsesmith.BadIndexError):
        layer(torch.tensor([[50]]))


SHOGI = """
    import sys, torch, sparsesmith

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.input, self.output = torch.nn.Linear(50, 12), torch.nn.Linear(24, 1)

        def forward(self, ours, theirs):
            first = self.input(ours)
            second = self.input(theirs)
            return self.output(torch.cat([first, second], 1).clamp_(0, 1))

    torch.manual_seed(0)
    net = Net().to(sys.argv[1])
    optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad(set_to_none=False)
        views = [torch.rand(8, 50).topk(5).indices for _ in range(2)]
        batch = [torch.zeros(8, 50).scatter(1, view, 1).to(sys.argv[1]).to_sparse() for view in views]
        net(*batch).sum().backward()
        optimizer.step()
    torch.save(net.state_dict(), sys.argv[2])
    print([activity.launches for activity in sparsesmith.activity()])
"""


def test_the_drop_in_takes_both_views_of_a_linear_layer_in_one_launch(scripts, device):
    train = ("-m", "sparsesmith", "run", scripts.write("train.py", SHOGI), device)
    ours = scripts.run(*train, "ours")
    assert scripts.run(*train, "theirs", SPARSESMITH_WITHOUT="linear").stdout == "[]\n"
    assert ours.stdout == "[3, 3]\n" and "which agree" in ours.stderr and "copied" not in ours.stderr
    torch.testing.assert_close(*(torch.load(scripts.folder / name) for name in ("ours", "theirs")))
