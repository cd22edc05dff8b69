"""Every use of PyTorch that has no public form. A new release of PyTorch can break only this file.

The drop-in imports it in every process, so it loads the compiler only inside the functions that need it.
"""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from types import FunctionType
from typing import Any, TypeVar
from unittest import mock

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as are_transforms_active
from torch._C import _functorch
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad
from torch.nn.modules import module as modules
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

__all__ = [
    "TorchDispatchMode",
    "are_transforms_active",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_unflatten",
]

Function = TypeVar("Function", bound=Callable[..., Any])

# It is public, but PyTorch's annotations do not export it.
is_jit_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]

# Tensors.

version_of: Callable[[Tensor], int] = operator.attrgetter("_version")
# Like `id`, it tells live tensors or storages apart, and it calls no audit hook.
identity_of: Callable[[Any], int] = operator.attrgetter("_cdata")
copy_each = torch._foreach_copy_
add_to_each = torch._foreach_add_
csr_offsets = torch._convert_indices_from_coo_to_csr
users: Callable[[Tensor], int] = Tensor._use_count  # type: ignore[attr-defined]
make_wrapper: Callable[..., Any] = Tensor._make_wrapper_subclass
without_torch_function: Any = torch._C._disabled_torch_function_impl


def is_lazy_zero(tensor: Tensor) -> bool:
    return bool(tensor._is_zerotensor())


def is_batched(tensor: Tensor) -> bool:
    return _functorch.is_batchedtensor(tensor) or _functorch.is_legacy_batchedtensor(tensor)


def shared_among(tensors: Sequence[Tensor], known_aliases: int = 0) -> list[Tensor]:
    """Those whose storage another tensor also uses, or an export of one such as a DLPack capsule."""
    # The two users that are always there are the tensor and this handle to its storage.
    storages = [*map(Tensor.untyped_storage, tensors)]
    counts = [*map(torch._C._storage_Use_Count, map(identity_of, storages))]
    return [tensor for tensor, count in zip(tensors, counts, strict=True) if count > 2 + known_aliases]


def seal(tensor: Tensor) -> None:
    """Makes the storage copy-on-write. It has one owner, so a write copies nothing and only breaks the seal.

    PyTorch breaks the seal whenever it hands out a writable address of the storage: for an in-place operation
    on any view, for `data_ptr()`, for DLPack or for NumPy.
    """
    torch._lazy_clone(tensor)


is_sealed: Callable[[Tensor], bool] = torch._C._is_cow_tensor  # type: ignore[attr-defined]


# None of these attributes tells anything of a tensor's values.
BOOKKEEPING = ("_version", "_backward_hooks", "_post_accumulate_grad_hooks")
without_subclasses: Callable[[], contextlib.AbstractContextManager[Any]] = (
    torch._C.DisableTorchFunctionSubclass
)


def decoy_for(tensor: Tensor, message: str) -> Tensor:
    """A tensor of the same form with no memory. Any use of its values raises an error with the message."""
    size = tensor.untyped_storage().nbytes()
    storage: Any = torch._C._construct_storage_from_data_pointer(0, tensor.device, size)
    decoy = tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_storage_data_ptr_access_error_msg(storage._cdata, message)
    return decoy


def coalesced_sparse(rows: Tensor, values: Tensor, shape: tuple[int, int]) -> Tensor:
    """torch.sparse_coo_tensor would warn about invariant checks, even when told to skip them."""
    form = {"dtype": values.dtype, "layout": torch.sparse_coo, "device": values.device, "is_coalesced": True}
    built: Tensor = torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors.default(
        1, 1, shape, rows, values, **form
    )
    return built


def sparse_rows(gradient: Tensor) -> Tensor:
    return gradient._indices()


def mark_coalesced(gradient: Tensor) -> None:
    gradient._coalesced_(True)


# The dispatcher and autograd.


def is_any_mode_active() -> bool:
    return bool(torch._C._is_torch_function_mode_enabled() or torch._C._len_torch_dispatch_stack())


def is_forward_ad_active() -> bool:
    return forward_ad._current_level >= 0


def redispatch_below_autograd(op: Any, keyset: Any, inputs: tuple[Any, ...]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keyset & torch._C._after_autograd_keyset, *inputs)


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """The function's `apply` without its Python wrapper, which serves only function transforms."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply  # type: ignore[misc]
    return apply


def after_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


backward_pass_id: Callable[[], int] = torch._C._current_graph_task_id  # It is -1 outside a backward pass.
current_node: Callable[[], Any] = torch._C._current_autograd_node


def use_of_leaf(node: Any) -> str | None:
    """What the running backward pass does with the gradient of the leaf that has this node."""
    try:
        return "accumulated" if torch._C._will_engine_execute_node(node) else None
    except RuntimeError:
        return "returned"


def wrap_partial_passes(wrapper: Callable[..., Any]) -> bool:
    """Has each backward pass that names its inputs go through `wrapper`. Gives False if this version cannot.

    The wrapper gets a function that runs the pass, the inputs, whether the pass accumulates into them, and
    whether they may be unused.
    """
    engine: Any = vars(torch.autograd).get("_engine_run_backward")
    if engine is None:
        return False

    @functools.wraps(engine)
    def run_backward(*args: Any, **kwargs: Any) -> Any:
        if not args[4]:
            return engine(*args, **kwargs)

        def run(inputs: Sequence[Any], allows_unused: bool) -> Any:
            return engine(*args[:4], tuple(inputs), *[allows_unused][: len(args) - 5], **kwargs)

        return wrapper(run, args[4], kwargs["accumulate_grad"], all(args[5:]))

    vars(torch.autograd)["_engine_run_backward"] = run_backward
    return True


def written_or_aliased(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    given = dict(zip([argument.name for argument in op._schema.arguments], args, strict=False)) | kwargs
    return [given.get(argument.name) for argument in op._schema.arguments if argument.alias_info]


def is_differentiated_by_transform(tensor: Tensor | None) -> bool:
    return (
        tensor is not None
        and _functorch.is_gradtrackingtensor(tensor)
        and tensor.requires_grad
        and torch.is_grad_enabled()
    )


def fake_tensors() -> Any:
    """A mode whose operations launch nothing, once its `from_tensor` has replaced their real arguments."""
    from torch._subclasses import FakeTensorMode

    return FakeTensorMode(allow_non_fake_inputs=True)


real_tensors: Callable[[], contextlib.AbstractContextManager[Any]] = _disable_current_modes

# Hooks.


def has_gradient_hooks(weight: Tensor) -> bool:
    return bool(weight._backward_hooks or weight._post_accumulate_grad_hooks)


def any_has_gradient_hooks(weights: Sequence[Tensor]) -> bool:
    return any([weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in weights])


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether calling the module does more than run its `forward`."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or modules._global_forward_hooks
        or modules._global_forward_pre_hooks
        or modules._global_backward_hooks
        or modules._global_backward_pre_hooks
    )


def hooks_before_step(optimizer: torch.optim.Optimizer) -> list[Any]:
    return [*_global_optimizer_pre_hooks.values(), *optimizer._optimizer_step_pre_hooks.values()]


def _hooks_after_step(optimizer: torch.optim.Optimizer) -> list[Any]:
    return [*optimizer._optimizer_step_post_hooks.values(), *_global_optimizer_post_hooks.values()]


def step_hooks(optimizer: torch.optim.Optimizer) -> list[Any]:
    return hooks_before_step(optimizer) + _hooks_after_step(optimizer)


def with_range_on_demand(step: Function) -> Function:
    """PyTorch wraps an optimizer's `step` to call its hooks and to mark a range for the profiler. The range
    takes longer than a small step's kernels, so this wrapper leaves it out where it can."""
    wrapped = torch.optim.Optimizer.profile_hook_step(step)

    @functools.wraps(step)
    def run(*args: Any, **kwargs: Any) -> Any:
        if (
            torch.compiler.is_compiling()
            or hooks_before_step(args[0])
            or torch._C._autograd._profiler_enabled()
        ):
            return wrapped(*args, **kwargs)
        result = step(*args, **kwargs)
        for hook in _hooks_after_step(args[0]):
            hook(args[0], args, kwargs)
        return result

    vars(run)["hooked"] = True
    return run  # type: ignore[return-value]


def uncompiled(module: Any) -> tuple[Any, bool]:
    """Gives the module that torch.compile has wrapped, or else `module`, and whether inductor compiles it."""
    inner = module._modules.get("_orig_mod")
    return (module, False) if inner is None else (inner, module.dynamo_ctx.compiler_config is not None)


# Several processes.


def replicated_parameters(ddp: Any) -> list[Tensor]:
    weights: list[Tensor] = ddp._module_parameters
    return weights


def is_managed_by_fsdp(module: torch.nn.Module) -> bool:
    return hasattr(module, "_is_fsdp_managed_module")


def is_fsdp_shard(weight: Tensor) -> bool:
    return hasattr(weight, "_fsdp_flattened") or hasattr(weight, "_is_flat_param")


def filter_checkpoint_loads(is_loaded: Callable[[str, Any, Container[str]], bool]) -> None:
    """Has torch.distributed.checkpoint, if it has been imported, load only the keys that `is_loaded` passes.
    That is given a key, the state dict and the checkpoint's keys."""
    planner: Any = sys.modules.get("torch.distributed.checkpoint.default_planner")
    if planner is None or hasattr(original := planner.create_default_local_load_plan, "is_filtered"):
        return

    def plan(state_dict: dict[str, Any], metadata: Any, *args: Any, **kwargs: Any) -> Any:
        kept = {
            key: value
            for key, value in state_dict.items()
            if is_loaded(key, state_dict, metadata.state_dict_metadata)
        }
        return original(kept, metadata, *args, **kwargs)

    vars(plan)["is_filtered"] = True
    planner.create_default_local_load_plan = plan


# CUDA.


def current_raw_stream(ordinal: int) -> int:
    return int(torch._C._cuda_getCurrentRawStream(ordinal))


def end_allocating_to_pool(ordinal: int, pool: Any) -> None:
    """A capture that fails leaves the allocator serving the graph's pool."""
    with contextlib.suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(ordinal, pool)
        torch._C._cuda_releasePool(ordinal, pool)


# The compiler.


# Each of these settings, where a version has it, lets torch.compile miss a change or split its graph, or
# slows its guards.
_SHORTCUTS = (
    "guard_nn_modules_using_dict_tags",
    "optimize_ddp",
    "record_runtime_overhead",
    "skip_guards_on_constant_func_defaults",
    "skip_nnmodule_hook_guards",
    "skip_no_tensor_aliasing_guards_on_parameters",
    "skip_tensor_guards_with_matching_dict_tags",
    "suppress_errors",
    "use_lamba_guard_for_object_aliasing",
    "use_recursive_dict_tags_for_guards",
)
# With these, Python's numbers are guarded constants, and NumPy's draws are not turned into PyTorch's.
_PRECAUTIONS = ("specialize_float", "specialize_int", "use_numpy_random_stream")


def never_traced(function: Function) -> Function:
    """It is torch.compiler.disable, except that it imports the compiler only when the function is called."""
    return _disable_dynamo(function)  # type: ignore[return-value]


def call_before_compiling(callback: Callable[[], None]) -> None:
    """Unlike a registered callback, it outlasts a reset of the compiler."""
    from torch._dynamo.callback import callback_handler

    original = callback_handler.run_start_callbacks

    def run_start_callbacks(*args: Any) -> None:
        callback()
        original(*args)

    vars(callback_handler)["run_start_callbacks"] = run_start_callbacks


def called_while_tracing(function: Function) -> Function:
    """Has torch.compile call the function as it traces, and keep the result as a constant.

    torch.compiler.assume_constant_result does the same, but imports the compiler, which takes seconds.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@functools.cache
def _make_clipping_traceable() -> None:
    """`clip_grad_norm_` groups its tensors in C++, which only later versions of the compiler can follow."""

    def grouped(lists: Any, with_indices: bool = False) -> Any:
        groups: dict[Any, Any] = {}
        for i, first in enumerate(lists[0]):
            members, indices = groups.setdefault((first.device, first.dtype), ([[] for _ in lists], []))
            for own, tensors in zip(members, lists):  # noqa: B905
                own += tensors[i : i + 1]
            indices += [i] if with_indices else []
        return groups

    if not hasattr(torch._dynamo.polyfills, "group_tensors_by_device_and_dtype"):
        original: Any = torch.utils._foreach_utils._group_tensors_by_device_and_dtype
        torch.compiler.substitute_in_graph(original, skip_signature_check=True)(grouped)


@contextlib.contextmanager
def tracing_strictly(meet: Callable[[Any], None]) -> Iterator[None]:
    """Sets torch.compile to guard all that it can. It does not guard a class's constants or methods, so
    `meet` is given each class and each object that it meets."""
    from torch._dynamo.variables.user_defined import UserDefinedClassVariable, UserDefinedObjectVariable

    _make_clipping_traceable()
    shortcuts = filter(functools.partial(hasattr, torch._dynamo.config), _SHORTCUTS)

    def noting(kind: Any) -> Any:
        construct = kind.__init__

        def note(variable: Any, value: Any, *args: Any, **kwargs: Any) -> None:
            meet(value)
            construct(variable, value, *args, **kwargs)

        return mock.patch.object(kind, "__init__", note)

    with (
        noting(UserDefinedClassVariable),
        noting(UserDefinedObjectVariable),
        torch._dynamo.config.patch(dict.fromkeys(shortcuts, False) | dict.fromkeys(_PRECAUTIONS, True)),
        # A captured backward pass may be replayed twice, so it must not overwrite what forward saved.
        torch._functorch.config.patch(donated_buffer=False),
    ):
        yield


class Compiled:
    """What torch.compile has made of a function. Using it directly takes half the time of a call."""

    def __init__(self, function: FunctionType) -> None:
        self._entries = functools.partial(
            torch._C._dynamo.eval_frame._debug_get_cache_entry_list, function.__code__
        )
        (entry,) = self._entries()
        self._guards, self._check = entry.guard_manager, entry.guard_manager.root.check
        # This has the function's effects, and calls the back end's result in place of its operations.
        self.run = FunctionType(entry.code, function.__globals__)

    def holds(self, variables: dict[str, Any]) -> bool:
        """The compiler drops its guards when it is reset, or when an object that they name is freed."""
        entries = self._entries()
        return bool(entries and entries[0].guard_manager is self._guards and self._check(variables))

    def failed_guard(self, variables: dict[str, Any]) -> str:
        return "".join(self._guards.check_verbose(variables).verbose_code_parts[:1])


def _current_trace() -> Any:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return InstructionTranslator.current_tx().output


def traced_draws() -> int:
    """For a back end: how many numbers the traced code draws from Python's `random`."""
    return len(_current_trace().random_calls)


def traced_changes() -> list[tuple[object, str, tuple[str, ...]]]:
    """For a back end: each object that existed before the traced code and that it changes, with the
    compiler's expression for it and the attributes that are set."""
    effects = _current_trace().side_effects
    stores = effects.store_attr_mutations.items()
    changed = [
        variable
        for variable in effects.id_to_variable.values()
        if variable.source is not None
        and type(variable).__name__ != "TorchFunctionModeStackVariable"
        and "Existing" in type(variable.mutation_type).__name__
        and effects.is_modified(variable)
    ]
    return [
        (
            vars(variable).get("value"),
            variable.source.name() if callable(variable.source.name) else variable.source.name,
            tuple(next((names for each, names in stores if each is variable), ())),
        )
        for variable in changed
    ]


@called_while_tracing
def is_traced_for_inductor() -> bool:
    return "inductor" in _current_trace().compiler_fn.__name__


def compile_with_inductor(graph: Any, inputs: list[Any], options: dict[str, Any]) -> Callable[..., Any]:
    from torch._inductor.choices import InductorChoices
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.virtualized import V

    class Choices(InductorChoices):
        @staticmethod
        def reduction_split_factor(*args: Any, **kwargs: Any) -> int:
            """Inductor would leave a batch's loss, and all the arithmetic before it, to two blocks."""
            usual, (terms, sums) = InductorChoices.reduction_split_factor(*args, **kwargs), args[1:3]
            return int(max(usual, min(terms // 512, 256))) if sums == 1 else usual

    with V.set_choices_handler(Choices()):
        compiled: Any = compile_fx(graph, inputs, config_patches=options)
    return compiled  # type: ignore[no-any-return]


def default_store() -> Any:
    """The key-value store of the default process group."""
    return torch.distributed.distributed_c10d._get_default_store()
