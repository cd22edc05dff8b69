"""Which changes to a trainer's code change its digests."""

import importlib.util
import itertools
import linecache

import pytest

from sparsesmith.trainers.digests import Code

SOURCE = '''
import math
import torch.nn.functional as F

SCALE = 2.0
cache = {}

def kernel():
    return """
        __global__ void add(float* x) { x[0] += 1; }
    """

def helper(x, offset=SCALE):
    cache[x] = kernel()
    return F.relu(x) * SCALE + offset, f"{x:>3}"

def unused():
    return 1

class Layer:
    def forward(self, x):
        return self.inner(x)

    def inner(self, x):
        y = helper(x)
        return y

    def other(self):
        return math.pi
'''
_numbers = itertools.count()


@pytest.fixture
def load(tmp_path):
    def run(source):
        path = tmp_path / f"trainer{next(_numbers)}.py"
        path.write_text(source)
        module = importlib.util.module_from_spec(
            spec := importlib.util.spec_from_file_location(path.stem, path)
        )
        spec.loader.exec_module(module)
        return module

    return run


def code_of(module):
    return Code().add_methods(module.Layer, "forward")


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        (
            "y = helper(x)",
            '"""A note."""\n        y: int = helper(  # Another.\n            (x),\n        )',
            set(),
        ),
        ("inner(self, x)", "inner(self, x: 'Tensor') -> tuple", set()),
        ("{ x[0] += 1; }", "{\n  x[0]+=1; // One more.\n /* That\n is all. */ }", set()),
        ("return 1", "return 2", set()),
        ("math.pi", "math.e", set()),
        ("cache = {}", "cache = {1: 2}", set()),
        ("+= 1", "+= 2", {"kernel"}),
        ("SCALE = 2.0", "SCALE = 2.5", {"SCALE", "helper's default 0"}),
        ("torch.nn.functional as F", "torch as F", {"the import of F"}),
        ("def unused", "SCALE = [2.0]\ndef unused", {"SCALE"}),
        ("    def inner", "    @__import__('functools').cache\n    def inner", {"Layer.inner"}),
        ("    def inner", "    @property\n    def inner", {"inner"}),
        ("return y", "return y or x", {"Layer.inner"}),
        ("    def inner", "    @__import__('torch').no_grad()\n    def inner", {"Layer.inner"}),
        ("def unused", "kernel = lambda: ''\ndef unused", {"<lambda>"}),
    ],
)
def test_only_what_the_function_can_run_counts(load, old, new, changed):
    known, edited = code_of(load(SOURCE)), code_of(load(SOURCE.replace(old, new)))
    assert (
        old in SOURCE and {title for d, title in edited.digests.items() if d not in known.digests} == changed
    )


def test_the_digests_are_the_same_under_every_python(load):
    assert (
        "".join(sorted(code_of(load(SOURCE)).digests))
        == "12ffa488710526e930b0e4573864e690fe7696427d0b0eb49a9ea926d9799b44e5dc115ca687637c4cec"
    )


def test_a_file_that_has_changed_since_it_was_loaded_is_not_known(load):
    known, module = code_of(load(SOURCE)), load(SOURCE.replace("return y", "return x"))
    with open(module.__file__, "w") as file:
        file.write(SOURCE)
    linecache.checkcache()
    assert not code_of(module).digests.keys() <= known.digests.keys()


@pytest.mark.parametrize("name", ["SCALE", "kernel", "inner"])
def test_a_name_that_is_bound_again_is_noticed(load, name):
    code = code_of(module := load(SOURCE))
    assert code.is_still_loaded()
    setattr(module.Layer if name == "inner" else module, name, module.unused)
    assert not code.is_still_loaded()
