"""Python state that a replay must not freeze, in the many forms that a step can reach it."""

import collections
import dataclasses
import enum
import os
import random
import sys
import types

import numpy as np
import pytest
import torch
from torchmetrics import MeanSquaredError

import sparsesmith
import sparsesmith.torch as sst


def item_of(container, key):
    return lambda: float(container[key]), lambda value: container.__setitem__(key, value)


def attribute_of(owner, reader=None):
    owner.strength, reader = 1.0, reader or owner
    return lambda: reader.strength, lambda value: setattr(owner, "strength", value)


def drawn(draw):
    return draw, lambda value: None


def inherited(base, is_instance):
    parent = type("Parent", (base,), {})
    child = type("Child", (parent,), {})
    return attribute_of(parent, child() if is_instance else child)


def importable_module():
    sys.modules["settings_of_a_test"] = types.ModuleType("settings_of_a_test")
    return attribute_of(sys.modules["settings_of_a_test"])


def late_attribute(owner):
    return lambda: getattr(owner, "strength", 1.0), lambda value: setattr(owner, "strength", value)


def member_of_an_enum():
    kinds, holder = enum.Enum("Kind", {"WEAK": 1.0, "STRONG": 3.0}), type("Config", (), {})
    holder.kind = kinds.WEAK
    return lambda: holder.kind.value, lambda value: setattr(holder, "kind", kinds(value))


def method_of_a_class():
    kind = type("Schedule", (), {"now": lambda self: 1.0})
    schedule = kind()
    return lambda: schedule.now(), lambda value: setattr(kind, "now", lambda self: value)


def variable_of_the_environment():
    os.environ["STRENGTH_IN_A_TEST"] = "1"
    return lambda: float(os.environ["STRENGTH_IN_A_TEST"]), lambda v: os.environ.update(
        STRENGTH_IN_A_TEST=str(v)
    )


def numpys_own_generator():
    np.random.seed(0)
    return drawn(lambda: np.random.uniform(1, 2))


def generator_on_the_cpu():
    source = torch.Generator().manual_seed(0)
    return drawn(lambda: 1 + torch.rand((), generator=source).item())


@dataclasses.dataclass(slots=True)
class Slotted:
    strength: float = 1.0


FORMS = {
    "dict": lambda: item_of(dict.fromkeys(range(300), 1.0), 7),
    "UserDict": lambda: item_of(collections.UserDict(w=1.0), "w"),
    "list": lambda: item_of([1.0] * 300, 7),
    "deque": lambda: item_of(collections.deque([1.0, 1.0]), 1),
    "array": lambda: item_of(np.array(1.0), ()),
    "tensor": lambda: item_of(torch.ones(3), 1),
    "namespace": lambda: attribute_of(types.SimpleNamespace()),
    "slots": lambda: attribute_of(Slotted()),
    "module": lambda: attribute_of(torch.nn.Identity()),
    "function": lambda: attribute_of(lambda: None),
    "class": lambda: attribute_of(type("Config", (), {})),
    "parent class": lambda: inherited(object, False),
    "instance's class": lambda: inherited(object, True),
    "module's class": lambda: inherited(torch.nn.Module, True),
    "new in a class": lambda: late_attribute(type("Config", (), {})),
    "new in a module": lambda: late_attribute(torch.nn.Identity()),
    "enum": member_of_an_enum,
    "method": method_of_a_class,
    "environment": variable_of_the_environment,
    "Python module": importable_module,
    "nameless Python module": lambda: attribute_of(types.ModuleType("config")),
    "np.random": numpys_own_generator,
    "NumPy's Generator": lambda: drawn(lambda source=np.random.default_rng(0): source.uniform(1, 2)),  # noqa: B008
    "Random": lambda: drawn(lambda source=random.Random(0): source.uniform(1, 2)),  # noqa: B008
    "Random's method": lambda: drawn(random.Random(0).random),
    "torch.Generator": generator_on_the_cpu,
    "torch.rand": lambda: drawn(lambda: 1 + torch.rand(())),
}


def losses(device, wrap, form, steps=9):
    torch.manual_seed(0)
    (read, write), batches = form(), torch.randn(steps, 8).to(device)
    weight = torch.zeros(8, device=device, requires_grad=True)
    optimizer = sst.optim.SGD([weight], lr=0.1)

    def loss_of(target):
        return (weight - target).square().mean() * read()

    def step(target):
        optimizer.zero_grad()
        loss = inner(target)
        loss.backward()
        optimizer.step()
        return loss.detach()

    inner = sst.graphed_passes(loss_of, fuse=False) if wrap == "passes" else loss_of
    run, seen = sst.graphed(step) if wrap == "step" else step, []
    for number, target in enumerate(batches):
        if number == 5:
            write(3.0)
        seen.append(run(target).item())
    return seen


@pytest.mark.parametrize("wrap", ["step", "passes"])
@pytest.mark.parametrize("form", FORMS)
def test_a_change_takes_effect_at_once(graph_device, wrap, form):
    assert losses(graph_device, wrap, FORMS[form]) == pytest.approx(losses(graph_device, None, FORMS[form]))


@pytest.mark.parametrize("wrap", ["step", "passes"])
def test_the_forms_that_people_use_most_are_replayed(graph_device, replays, wrap):
    for form in ("dict", "namespace", "slots", "module", "class"):
        before = replays()
        losses(graph_device, wrap, FORMS[form])
        assert replays() - before == 5, form


@pytest.mark.parametrize("wrap", ["step", "passes"])
def test_the_audit_names_a_change_that_the_guards_miss(graph_device, wrap):
    def hidden():
        read, write = item_of([1.0], 0)
        return torch.compiler.assume_constant_result(read), write

    with pytest.raises(
        sparsesmith.SparsesmithError, match=r"test_graphed_state.py:\d+ it now runs aten.mul.*3\.0.*1\.0"
    ):
        losses(graph_device, wrap, hidden, steps=70)


def test_a_metric_that_the_step_updates_stays_current(graph_device):
    metric, seen = MeanSquaredError().to(graph_device), []
    step = sst.graphed(lambda value: metric.update(value, torch.zeros_like(value)))
    for number in range(8):
        step(torch.full((2,), number**0.5, device=graph_device))
        seen.append(metric.compute().item())
    assert seen == pytest.approx([number / 2 for number in range(8)])


def freezing(tables, batch):
    tables.requires_grad_(False)(*batch)
    tables.requires_grad_(True)


def with_other_weights(tables, batch):
    other = {name: weight.detach() / 2 for name, weight in tables.named_parameters()}
    torch.func.functional_call(tables, other, batch)


@pytest.mark.parametrize("validate", [freezing, with_other_weights])
def test_a_collection_trains_on_after_a_validation(graph_device, replays, validate):
    batch = torch.arange(12, device=graph_device), torch.arange(0, 13, 3, device=graph_device)
    weights = []
    for wrap in (sst.graphed, lambda step: step):
        torch.manual_seed(0)
        tables = sst.EmbeddingBagCollection([(20, 8)], optimizer="adam", lr=0.05, device=graph_device)
        step = wrap(lambda *given, tables=tables: tables(*given).square().sum().backward())
        for number in range(9):
            step(*batch)
            if number == 4:
                validate(tables, batch)
        weights.append(tables.state_dict())
    torch.testing.assert_close(*weights)
    assert replays() == 7
