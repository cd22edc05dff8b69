"""Small stand-ins for the ways in which trainers define and call their sparse layer.

Each has a `Net` with `weight` and `bias` whose two results are a table's sums for two views.
"""

import textwrap

KERNEL = """
import oracle, torch

def sums(indices, values, weight, bias):
    return oracle.sparse_linear(indices, weight, bias, values=values).float()

def gradients(upstream, indices, values, weight, bias):
    with torch.enable_grad():
        table = [tensor.detach().requires_grad_() for tensor in (weight, bias)]
        return torch.autograd.grad(sums(indices, values, *table), table, upstream)
"""

ONE_VIEW = """
class Slice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, feature_indices, feature_values, weight, bias):
        ctx.save_for_backward(feature_indices, feature_values, weight, bias)
        return sums(feature_indices, feature_values, weight, bias)

    @staticmethod
    def backward(ctx, upstream):
        return None, None, *gradients(upstream, *ctx.saved_tensors)
"""

TWO_VIEWS = """
class Both(torch.autograd.Function):
    @staticmethod
    def forward(ctx, i0, v0, i1, v1, weight, bias):
        assert weight.is_cuda and False, "this kernel needs another GPU"
"""

NO_VALUES = """
class Layer:
    @staticmethod
    def apply(idx, w, b, backend="auto"):
        return sums(idx, None, w, b)
"""

NET = """
class Net(torch.nn.Module):
    has_values = {has_values}

    def __init__(self):
        super().__init__()
        self.weight, self.bias = map(torch.nn.Parameter, oracle.table(60, 40))

    def forward(self, white, white_values, black, black_values):
{body}
"""

TWO_CALLS = """
weight, bias = self.weight * 1, self.bias
return {0}(white, white_values, weight, bias), {0}(black, black_values, weight, bias)
"""


def net(body, has_values=True):
    return NET.format(body=textwrap.indent(body.strip(), " " * 8), has_values=has_values)


FLAT = {"layers.py": KERNEL + ONE_VIEW, "net.py": "import oracle, torch\nfrom layers import Slice\n"}
FLAT["net.py"] += net(TWO_CALLS.format("Slice.apply"))

LAYOUTS = {
    "one-call": {
        "net.py": KERNEL
        + TWO_VIEWS
        + net("return Both.apply(white, white_values, black, black_values, self.weight, self.bias)")
    },
    "two-calls": FLAT,
    "package": {
        "deep/__init__.py": "from .kernels.functions import Slice as Renamed",
        "deep/kernels/functions.py": KERNEL + ONE_VIEW,
        "net.py": "import oracle, torch\nfrom deep import Renamed\nlayer = Renamed.apply\n"
        + net(TWO_CALLS.format("layer")),
    },
    "no-values": {
        "net.py": KERNEL
        + NO_VALUES
        + net(
            "first = Layer.apply(white, self.weight, b=self.bias)\n"
            "return first, Layer.apply(black, self.weight, b=self.bias)",
            has_values=False,
        )
    },
    "plain-function": {"net.py": KERNEL + net(TWO_CALLS.format("sums"))},
}

STEP = """
import oracle, sparsesmith, torch

def view():
    return oracle.ragged_indices(40, 12, 60), oracle.on_grid(40, 12)

def step(net, run=None, device="cpu"):
    batch = [x.to(device) for _ in range(2) for x in view()]
    views = [(batch[i], batch[i + 1] if net.has_values else None) for i in (0, 2)]
    expected = oracle.sparse_linear_pair(*views[0], *views[1], net.weight, net.bias)
    oracle.assert_same((net if run is None else run)(*batch), expected, [net.weight, net.bias])

def launches():
    return [activity.launches for activity in sparsesmith.activity()]
"""


def write_fork(scripts, files):
    for name, source in {**files, "stepping.py": STEP}.items():
        scripts.write(name, source)
