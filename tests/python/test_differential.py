"""Every public operation beside plain PyTorch, under every transform and mode.

An operation is picked up from `sst.__all__`. Its arguments are made from the names of its parameters, and its
reference is the function of the same name in `oracle` or `lookups`.
"""

import contextlib
import inspect
import itertools
import random
import zlib

import lookups
import oracle
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import sparsesmith.torch as sst
from sparsesmith.torch._nnue.sparse_linear_pair import sparse_linear_pair

INPUTS, WIDTH, BATCH, LENGTH = 12, 12, 5, 4


def computes_tensors(value):
    return inspect.isfunction(value) and "Tensor" in str(inspect.signature(value).return_annotation)


OPERATIONS = {name: getattr(sst, name) for name in sst.__all__ if computes_tensors(getattr(sst, name))}
OPERATIONS["sparse_linear_pair"] = sparse_linear_pair  # The two-view module and the patch call it.
# docs/pytorch.md says that these arguments have no gradient.
WITHOUT_GRADIENT = {"values", "first_values", "second_values", "us", "them"}


def arguments_for(name, choose, device):
    padded = not name.startswith("embedding")

    def floats(*shape):
        return lambda: oracle.on_grid(*shape, device=device)

    def indices():
        if padded:
            return oracle.ragged_indices(BATCH, LENGTH, INPUTS, device)
        return lookups.skewed((BATCH, LENGTH), INPUTS, device)

    makers = {
        **dict.fromkeys(["indices", "white_indices", "black_indices", "first", "second"], indices),
        **dict.fromkeys(
            ["values", "first_values", "second_values", "per_sample_weights"], floats(BATCH, LENGTH)
        ),
        **dict.fromkeys(["us", "them"], lambda: torch.randint(1, 5, (BATCH, 1), device=device) / 4),
        "psqt_indices": lambda: torch.randint(4, (BATCH,), device=device),
        "weight": floats(INPUTS, WIDTH),
        "weights": lambda: [floats(INPUTS // 2, WIDTH)() for _ in range(2)],
        "virtual_weights": lambda: [None, floats(3, WIDTH)()],
        "bias": floats(WIDTH),
        "dense_weight": floats(3, WIDTH),
        "dense_bias": floats(3),
        "max_ft_activation": lambda: 1.0,
        "l1_size": lambda: WIDTH - 4,
        "activation": lambda: choose.choice(["clipped_relu", "squared_clipped_relu"]),
        "mode": lambda: "sum",
        "l0_rounding": lambda: choose.choice([None, sst.OutputRounding(16, 0.25, 0.75)]),
    }
    if name == "bucketed_linear":
        makers.update(input=floats(BATCH, WIDTH), weight=floats(4, 3, WIDTH), bias=floats(4, 3))
        makers["buckets"] = makers["psqt_indices"]
    if name == "two_view_transform":
        makers.update(
            virtual_weight=floats(5, WIDTH), head_weight=floats(4, 1, 2 * WIDTH), head_bias=floats(4, 1)
        )
        makers["buckets"] = makers["psqt_indices"]
        makers["white_to_move"] = lambda: torch.rand(BATCH, device=device) < 0.5
    made = {}
    for parameter in inspect.signature(OPERATIONS[name]).parameters.values():
        if parameter.name in makers:
            made[parameter.name] = makers[parameter.name]()
        else:
            assert parameter.default is not parameter.empty, f"add a maker for {name}'s {parameter.name}"
    return made


class Case:
    """An operation and its reference, as functions from its floating-point tensors to one flat tensor."""

    def __init__(self, name, device, seed, **options):
        torch.manual_seed(seed)
        self.arguments = arguments_for(name, random.Random(seed), device)
        self.names, self.tensors = [], []
        for key, value in self.arguments.items():
            for tensor in tree_leaves(value):
                if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
                    self.names.append(key)
                    self.tensors.append(tensor)
        self.trainable = [i for i, key in enumerate(self.names) if key not in WITHOUT_GRADIENT]
        reference = getattr(oracle, name, None) or getattr(lookups, name)
        self.ours, self.theirs = (
            self._over_floats(OPERATIONS[name], options),
            self._over_floats(reference, {}),
        )

    def _over_floats(self, function, options):
        def call(*tensors):
            given, arguments = list(tensors), {}
            for key, value in self.arguments.items():
                if key in self.names and isinstance(value, list):
                    arguments[key] = [None if item is None else given.pop(0) for item in value]
                else:
                    arguments[key] = given.pop(0) if key in self.names else value
            outputs = function(**arguments, **options)
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            return torch.cat([output.flatten() for output in outputs]).to(tensors[0].device, torch.float32)

        return call

    def leaves(self, trained):
        return [tensor.clone().requires_grad_(i in trained) for i, tensor in enumerate(self.tensors)]


def cases_of(name, device, label, **options):
    return Case(name, device, zlib.crc32(f"{name} {label}".encode()), **options)


def frozen(tensors):
    return tuple(tensor.detach() for tensor in tensors)


class AsModule(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


class PassesFunctions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


class PassesOps(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.add(op.name())
        return op(*args, **(kwargs or {}))


class Subclass(torch.Tensor):
    pass


def within(context):
    def transform(function, tensors):
        with context():
            return function(*tensors)

    return transform


def on_each(change):
    return lambda function, tensors: function(*map(change, tensors))


def stacked(transform=lambda function: function):
    """vmap hides `requires_grad` from the function."""

    def run(function, tensors):
        return transform(torch.vmap(function))(*[torch.stack([tensor, tensor / 2]) for tensor in tensors])

    return run


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def exported(function, tensors, strict):
    return torch.export.export(AsModule(function), tuple(tensors), strict=strict).module()


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def inside_larger(tensor):
    return torch.nn.functional.pad(tensor, (1, 2))[..., 1:-2]


# Each takes a function and its tensors, and gives the function's result.
TRANSFORMS = {
    "eager": lambda function, tensors: function(*tensors),
    "function mode": within(PassesFunctions),
    "dispatch mode": within(PassesOps),
    "deterministic": within(deterministic),
    "offloaded": within(torch.autograd.graph.save_on_cpu),
    "copied when saved": within(lambda: torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone)),
    "unused dual level": within(forward_ad.dual_level),
    "negated views": on_each(lambda tensor: torch._neg_view(-tensor)),
    "views": on_each(inside_larger),
    "transposed": on_each(lambda tensor: tensor.transpose(0, -1).contiguous().transpose(0, -1)),
    "subclass": on_each(lambda tensor: tensor.as_subclass(Subclass)),
    "checkpoint": lambda function, tensors: checkpoint(function, *tensors, use_reentrant=False),
    "reentrant checkpoint": lambda function, tensors: checkpoint(function, *tensors, use_reentrant=True),
    "vmap": stacked(),
    "compile": lambda function, tensors: compiled(function)(*tensors),
    "compile of vmap": stacked(compiled),
    "traced frozen": lambda function, tensors: torch.jit.trace(function, frozen(tensors), check_trace=False)(
        *tensors
    ),
    "make_fx frozen": lambda function, tensors: make_fx(function)(*frozen(tensors))(*tensors),
    "exported frozen": lambda function, tensors: exported(function, frozen(tensors), False)(*tensors),
    "strictly exported frozen": lambda function, tensors: exported(function, frozen(tensors), True)(*tensors),
    "traced training": lambda function, tensors: torch.jit.trace(
        function,
        tuple(tensor.detach().requires_grad_(tensor.dim() == 1) for tensor in tensors),
        check_trace=False,
    )(*tensors),
}
SLOW = {"compile", "compile of vmap", "strictly exported frozen"}

pytestmark = [
    pytest.mark.parametrize("name", OPERATIONS),
    pytest.mark.filterwarnings("ignore"),  # Tracing and vmap's loop over a batch each warn.
]


def gradients_of(out, leaves, upstream):
    (out * upstream.to(out)).sum().backward()
    return [None if leaf.grad is None else leaf.grad.to_dense() for leaf in leaves]


def assert_same_results(case, transform, trained, reference_transform=TRANSFORMS["eager"]):
    ours, theirs = case.leaves(trained), case.leaves(trained)
    out, expected = transform(case.ours, ours), reference_transform(case.theirs, theirs)
    oracle.assert_close(out.as_subclass(torch.Tensor), expected)
    upstream = oracle.on_grid(*out.shape)
    torch.testing.assert_close(
        gradients_of(out, ours, upstream), gradients_of(expected, theirs, upstream), atol=2e-5, rtol=2e-6
    )


def looped(function, tensors):
    return torch.stack([function(*tensors), function(*[tensor / 2 for tensor in tensors])])


@pytest.mark.parametrize("label", TRANSFORMS)
def test_results_and_gradients_are_pytorchs(name, label, device):
    case = cases_of(name, device, label)
    alone = [[i] for i in case.trainable]
    for trained in [case.trainable, *(alone[-1:] if label in SLOW else alone)]:
        with deterministic() if label == "deterministic" else contextlib.nullcontext():
            assert_same_results(
                case, TRANSFORMS[label], trained, looped if "vmap" in label else TRANSFORMS["eager"]
            )


def test_a_sparse_gradient_is_pytorchs(name, device):
    if "sparse" not in inspect.signature(OPERATIONS[name]).parameters:
        pytest.skip("its gradients are all dense")
    for label in ("eager", "negated views", "function mode", "traced frozen", "exported frozen"):
        case = cases_of(name, device, label, sparse=True)
        assert_same_results(case, TRANSFORMS[label], case.trainable)
        leaves = case.leaves(case.trainable)
        TRANSFORMS[label](case.ours, leaves).sum().backward()
        assert leaves[case.names.index("weight")].grad.is_sparse, label


@pytest.mark.parametrize("label", ["eager", "vmap", "compile of vmap", "traced frozen", "exported frozen"])
def test_a_gradient_that_we_lack_is_refused(name, label):
    case = cases_of(name, "cpu", label)
    lacking = [i for i, key in enumerate(case.names) if key in WITHOUT_GRADIENT]
    if not lacking:
        pytest.skip("it has every gradient")
    for i in lacking:
        with pytest.raises(Exception, match="requires a gradient"):
            TRANSFORMS[label](case.ours, case.leaves([i, *case.trainable]))


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacrev])
def test_a_derivative_by_torch_func_is_pytorchs_or_refused_in_our_words(name, transform):
    case = cases_of(name, "cpu", "torch.func")

    def derivative(function):
        return transform(lambda *tensors: function(*tensors).sum(), case.trainable[-1])(*case.tensors)

    if name in ("embedding", "embedding_bag"):
        torch.testing.assert_close(derivative(case.ours), derivative(case.theirs))
    else:
        with pytest.raises(NotImplementedError, match=r"sparsesmith's .* torch\.func"):
            derivative(case.ours)
        trained = case.leaves(case.trainable)
        around = transform(lambda scale: (case.ours(*trained) * scale).sum(), 0)(torch.ones(()))
        torch.testing.assert_close(around, case.ours(*trained).sum(), check_dtype=False)


def test_a_tangent_is_refused(name):
    case = cases_of(name, "cpu", "tangent")

    def assert_refused(function, words):
        for i in range(len(case.tensors)):
            with forward_ad.dual_level(), pytest.raises(Exception, match=words):
                function(*[forward_ad.make_dual(t, t) if j == i else t for j, t in enumerate(case.tensors)])

    # An eager lookup runs on PyTorch's operators, of which only `embedding` has a tangent.
    if name != "embedding":
        assert_refused(case.ours, "forward AD" if name == "embedding_bag" else "forward-mode")
    assert_refused(torch.jit.trace(case.ours, tuple(case.tensors), check_trace=False), "forward-mode")


def test_a_trace_passes_pytorchs_own_check(name):
    case = cases_of(name, "cpu", "checked trace")
    traced = torch.jit.trace(case.ours, tuple(case.leaves(case.trainable)))
    assert_same_results(case, lambda _, tensors: traced(*tensors), case.trainable)


def test_a_second_derivative_is_pytorchs_or_is_refused(name):
    def second_derivatives(function, leaves):
        loss = function(*[leaf * 1 for leaf in leaves]).sum()
        trained = [leaves[i] for i in case.trainable]
        penalty = sum(
            gradient.square().sum() for gradient in torch.autograd.grad(loss, trained, create_graph=True)
        )
        return torch.autograd.grad(loss + penalty, trained)

    def weighted_sums(weight, per_sample_weights):
        return (weight[case.arguments["indices"]] * per_sample_weights[..., None]).sum(1)

    for seed in range(4):
        case = Case(name, "cpu", seed)
        # PyTorch's own bags have no second derivative.
        theirs = weighted_sums if name == "embedding_bag" else case.theirs
        try:
            ours = second_derivatives(case.ours, case.leaves(case.trainable))
        except NotImplementedError as error:
            assert "second derivative" in str(error)
        else:
            torch.testing.assert_close(ours, second_derivatives(theirs, case.leaves(case.trainable)))


@pytest.mark.parametrize("options", [{}, {"sparse": True}], ids=["dense", "sparse"])
def test_an_upstream_gradient_may_be_lazy(name, options, device):
    if not set(options) <= set(inspect.signature(OPERATIONS[name]).parameters):
        pytest.skip("its gradients are all dense")
    case = cases_of(name, device, "lazy")
    leaves = case.leaves(case.trainable)
    arguments = {
        key: leaves[case.names.index(key)]
        if case.names.count(key) == 1 and not isinstance(value, list)
        else value
        for key, value in case.arguments.items()
    }
    outputs = tree_leaves(OPERATIONS[name](**arguments, **options))
    trained = leaves[case.names.index("weight" if "weight" in case.names else "bias")]

    def gradient(upstream):
        return torch.autograd.grad(outputs, trained, [upstream(out) for out in outputs], retain_graph=True)[
            0
        ].to_dense()

    plain = gradient(torch.ones_like)
    assert plain.any()
    oracle.assert_close(gradient(lambda out: torch._neg_view(torch.ones_like(out))), -plain)
    assert not gradient(lambda out: torch._efficientzerotensor(out.shape, device=out.device)).any()


def test_a_tensor_without_memory_is_refused_by_name(name, device):
    case = cases_of(name, device, "released")
    case.ours(*case.tensors)
    for (i, key), offset in itertools.product(enumerate(case.names), (0, 64)):
        tensors = list(case.tensors)
        tensors[i] = tensors[i].new_zeros(offset + tensors[i].numel())[offset:].view_as(tensors[i])
        tensors[i].untyped_storage().resize_(0)
        word = {"weights": "weight", "virtual_weights": "virtual"}.get(
            key, key.removeprefix("first_").removeprefix("second_")
        )
        with pytest.raises(ValueError, match=f"{word}.* has no memory"):
            case.ours(*tensors)


CHANGES = {
    "cast": lambda tensor: setattr(tensor, "data", tensor.data.half()),
    "shrunk": lambda tensor: setattr(tensor, "data", tensor.data[:1].clone()),
    "released": lambda tensor: tensor.untyped_storage().resize_(0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_tensor_that_changes_between_the_passes_gives_the_gradient_or_an_error(name, change, device):
    case = cases_of(name, device, change)
    words = (
        ("weight", "input", "buckets")
        if name == "bucketed_linear"
        else ("weight", "values", "us", "them", "grad_out")
    )
    for i in range(len(case.tensors)):
        ours, theirs = case.leaves(case.trainable), case.leaves(case.trainable)
        inputs = [leaf.clone() for leaf in ours]
        out, expected = case.ours(*inputs), case.theirs(*theirs)
        CHANGES[change](inputs[i])
        upstream = oracle.on_grid(*out.shape)
        try:
            gradients = gradients_of(out, ours, upstream)
        except (TypeError, ValueError) as error:
            assert any(word in str(error) for word in words), error
        else:
            torch.testing.assert_close(
                gradients, gradients_of(expected, theirs, upstream), atol=2e-5, rtol=2e-6
            )


def test_modes_see_the_op(name):
    case = cases_of(name, "cpu", "seen")
    with PassesOps() as mode:
        case.ours(*case.leaves(case.trainable)).sum().backward()
    assert len({op for op in mode.seen if op.startswith("sparsesmith::")}) == 2
