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
        ctx.save_for_backward(i0, v0, i1, v1, weight, bias)
        return sums(i0, v0, weight, bias), sums(i1, v1, weight, bias)

    @staticmethod
    def backward(ctx, first, second):
        i0, v0, i1, v1, *table = ctx.saved_tensors
        both = zip(gradients(first, i0, v0, *table), gradients(second, i1, v1, *table))
        return None, None, None, None, *[one + other for one, other in both]
"""

NO_VALUES = """
class Layer:
    @staticmethod
    def apply(idx, w, b, backend="auto"):
        return sums(idx, None, w, b)
"""

# Its own kernel passes no gradient at the clamp's bounds, where its PyTorch code may.
OTHER_PAIRS = """
def pairs(us, them, w, b, psqt, l1, clamp):
    x = clamp(torch.stack([us * w + them * b, us * b + them * w], 1)[..., :l1]).flatten(1).chunk(4, 1)
    return torch.cat([x[0] * x[3], x[1] * x[2]], 1), *[side.gather(1, l1 + psqt[:, None]) for side in (w, b)]

def transform(us, them, white_indices, black_indices, psqt, weight, bias, max_activation, l1, backend="auto"):
    if backend == "auto":
        w, b = (sums(view, None, weight, bias) for view in (white_indices, black_indices))
        return pairs(us, them, w, b, psqt, l1, lambda x: oracle.clip(x, max_activation))
    w, b = (Layer.apply(view, weight, bias, backend) for view in (white_indices, black_indices))
    return pairs(us, them, w, b, psqt, l1, lambda x: torch.clamp(x, 0.0, max_activation))

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = (torch.nn.Parameter((t * 8).round() / 8) for t in oracle.table(60, 40))

    def forward(self, *positions):
        return transform(*positions, self.weight, self.bias, 1.0, 32)

    def expected(self, us, them, white, black, psqt):
        w, b = (oracle.sparse_linear(view, self.weight, self.bias) for view in (white, black))
        return pairs(us, them, w, b, psqt, 32, lambda x: oracle.clip(x, 1.0))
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
