"""What a step reads from Python besides its arguments. A graph has all of that baked in.

The watch starts from the step's closure and globals. It follows functions, containers, modules and
optimizers, and those attributes of objects that any of the followed code names.
"""

import dis
import functools
import inspect
import operator
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ..optim._optimizer import FusedOptimizer

CONSTANTS = (bool, int, float, str, type(None), torch.dtype, torch.device)

# PyTorch keeps its hooks in these attributes. A replay calls none of them.
MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
PARAMETER_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_OPTIMIZER_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")

_MOST_ITEMS = 256
# Code in these folders has no state of the user's in its globals.
_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    torch.__path__[0],
    __file__.rpartition("/torch/")[0] + "/",
)


def _summary(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        # A kernel takes a scalar from the CPU by value.
        if value.is_cpu and value.numel() == 1:
            return repr(value.item())
        return (
            value.data_ptr() if value.layout is torch.strided else id(value),
            value.shape,
            value.requires_grad,
        )
    if isinstance(value, CONSTANTS):
        return value if value == value else "nan"
    if isinstance(value, tuple):
        return tuple(map(_summary, value)) if len(value) <= _MOST_ITEMS else id(value)
    return (id(value), len(value)) if isinstance(value, list | dict | deque) else id(value)


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[tuple[str, str]]:
    """Each name has its use: "global", "attribute", or "method" for an attribute that is only called."""
    names = set()
    for op in dis.get_instructions(code):
        if op.opname.endswith("_GLOBAL"):
            names.add(("global", op.argval))
        elif op.opname in ("LOAD_ATTR", "STORE_ATTR", "LOAD_METHOD"):
            is_flagged = op.opname == "LOAD_ATTR" and sys.version_info >= (3, 12) and (op.arg or 0) & 1
            names.add(("method" if is_flagged or op.opname == "LOAD_METHOD" else "attribute", op.argval))
    return frozenset(
        names.union(*[_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)])
    )


def _is_users(function: FunctionType) -> bool:
    return not function.__code__.co_filename.startswith(_LIBRARY_FOLDERS)


class Watch:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.parameters: dict[Tensor, None] = {}
        self.optimizers: list[torch.optim.Optimizer] = []
        self.device: torch.device | None = None
        self.obstacle: str | None = None  # It says what the step holds that rules a graph out.
        # It holds each value too, so that no address or id is reused while a graph lives.
        self._readings: list[tuple[str, Callable[[], Any], Any, Hashable]] = []
        self._followed: set[int] = set()
        self._objects: list[tuple[Any, set[tuple[str, str]]]] = []
        self._names = {("method", "forward"), ("method", "__call__")}
        for root in roots:
            self._follow(type(root).__name__, root)
        # Following an attribute can lead to more code, and so to more names.
        while pending := [(owner, done) for owner, done in self._objects if len(done) < len(self._names)]:
            for owner, done in pending:
                for use, key in sorted(self._names - done):
                    done.add((use, key))
                    self._follow_attribute(owner, use, key)

    def change(self) -> str | None:
        """The name of something that has changed since the watch was made."""
        for name, read, _, summary in self._readings:
            try:
                if _summary(read()) != summary:
                    return name
            except (LookupError, AttributeError, ValueError):
                return name
        return None

    def _add(self, name: str, read: Callable[[], Any], follows: bool = True) -> None:
        try:
            value = read()
        except ValueError:  # The closure's variable has no value yet.
            return
        self._readings.append((name, read, value, _summary(value)))
        if follows:
            self._follow(name, value)

    def _add_item(self, name: str, container: Any, key: Any, follows: bool = True) -> None:
        self._add(name, functools.partial(operator.getitem, container, key), follows)

    def _add_hooks(self, name: str, owner: Any, attributes: Iterable[str]) -> None:
        for attribute in attributes:
            self._add(f"the hooks of {name}", functools.partial(getattr, owner, attribute))

    def _follow(self, name: str, value: Any) -> None:
        if isinstance(value, (*CONSTANTS, ModuleType, type)) or id(value) in self._followed:
            return
        self._followed.add(id(value))
        if isinstance(value, Tensor):
            self.device = self.device or (value.device if value.is_cuda else None)
            if value.requires_grad and value.is_leaf:
                self.parameters[value] = None
                self._add_hooks(name, value, PARAMETER_HOOKS)
        elif isinstance(value, list | tuple | dict):
            keys = value if isinstance(value, dict) else range(len(value))
            for key in list(keys) if len(value) <= _MOST_ITEMS else []:
                self._add_item(name, value, key)
        elif isinstance(value, torch.optim.Optimizer):
            self._follow_optimizer(value)
        elif isinstance(value, Iterator):
            self.obstacle = f"it may draw from {name}; pass the batch as an argument"
        elif isinstance(value, functools.partial):
            for part in (value.func, value.args, value.keywords):
                self._follow(name, part)
        elif isinstance(value, MethodType):
            self._follow(name, value.__func__)
            self._follow(name, value.__self__)
        elif isinstance(value, FunctionType):
            self._follow_function(value)
        elif hasattr(value, "__dict__"):
            self._objects.append((value, set()))
            if isinstance(value, nn.Module):
                self._follow_module(value)

    def _follow_function(self, function: FunctionType) -> None:
        """Of a library's function, it takes only what that wraps, or else the attributes that it names."""
        wrapped, code = getattr(function, "__wrapped__", None), function.__code__
        self._follow(function.__name__, wrapped)
        if wrapped is None or _is_users(function):
            self._names |= {(use, key) for use, key in _names_in(code) if use != "global"}
        if not _is_users(function):
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._add(f"`{name}`", functools.partial(getattr, cell, "cell_contents"))
        self._follow(function.__name__, function.__defaults__)
        for use, name in sorted(_names_in(code)):
            if use == "global" and name in function.__globals__:
                self._add_item(f"`{name}`", function.__globals__, name)

    def _follow_module(self, module: nn.Module) -> None:
        name = type(module).__name__
        if isinstance(module, nn.parallel.DistributedDataParallel):
            self.obstacle = "it runs DistributedDataParallel, which does its bookkeeping on the host"
        self._add_item(f"{name}.training", vars(module), "training")
        self._add_hooks(name, module, MODULE_HOOKS)
        for members in (module._parameters, module._buffers, module._modules):
            for key in members:
                self._add_item(f"{name}.{key}", members, key)

    def _follow_attribute(self, owner: Any, use: str, key: str) -> None:
        attributes, kind = vars(owner), type(owner)
        if key in attributes:
            if use == "attribute" or callable(attributes[key]):
                self._add_item(f"{kind.__name__}.{key}", attributes, key)
            return
        method = next((vars(base)[key] for base in kind.__mro__ if key in vars(base)), None)
        method = method.fget if isinstance(method, property) else method
        # Of a library's methods, only these two are simple enough to follow.
        is_simple = key == "forward" or (
            key == "step" and isinstance(owner, torch.optim.lr_scheduler.LRScheduler)
        )
        if isinstance(method, FunctionType) and (is_simple or _is_users(inspect.unwrap(method))):
            self._follow(key, method)

    def _follow_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizers.append(optimizer)
        kind = type(optimizer).__name__
        self._add_hooks(kind, optimizer, _OPTIMIZER_HOOKS)
        for key in ("param_groups", "state"):
            self._add_item(f"{kind}.{key}", vars(optimizer), key, follows=False)
        # Our optimizers read their settings from the device.
        is_ours = isinstance(optimizer, FusedOptimizer)
        advice = "" if is_ours else " (sst.optim keeps it on the GPU)"
        for group in optimizer.param_groups:
            for index in range(len(group["params"])):
                self._add_item(f"a parameter of {kind}", group["params"], index)
            for key in [] if is_ours else group.keys() - {"params"}:
                self._add_item(f"{kind}'s {key}{advice}", group, key)
        for state in optimizer.state.values():
            for key in state:
                self._add_item(f"{kind}'s {key}{advice}", state, key)
