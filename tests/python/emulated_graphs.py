"""CUDA graphs, emulated on the CPU, so that the code around them is tested without a GPU.

As on a GPU, a capture changes no tensor, and a replay runs no Python and knows only addresses and numbers.
"""

import contextlib
import ctypes
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sparsesmith import _native, _torch_private
from sparsesmith.torch._graphs import capture
from sparsesmith.torch._graphs.trace import Obstacle


def at_same_address(tensor, graph=None):
    if tensor.numel() == 0:
        return tensor.detach()
    storage = tensor.untyped_storage()
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    memory.graph = graph
    bytes_ = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
    return tensor.new_empty(0).set_(bytes_, tensor.storage_offset(), tensor.shape, tensor.stride())


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches, self.owned = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.namespace == "sparsesmith":
            with self:
                return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)
        with self:  # Some views, such as `contiguous`, may copy.
            if op.is_view and (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        if op is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        if op.is_view or op.namespace == "profiler" or op is torch.ops.aten._lazy_clone.default:
            self.owned.append(args if op is torch.ops.aten.lift_fresh.default else None)
            return op(*args, **kwargs)
        if torch.Tag.inplace_view in op.tags or op is torch.ops.aten.is_set_to.default:
            return op(*args, **kwargs)
        given, named = tree_map_only(torch.Tensor, at_same_address, (args, kwargs))
        if op._schema.is_mutable:
            self.launches.append(lambda: op(*given, **named))
            return kwargs.get("out", args[0]) if op._schema.returns else None
        with torch.random.fork_rng([]):
            result = op(*tree_map_only(torch.Tensor, torch.clone, args), **kwargs)
        made = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if "empty" not in op.__name__:
            places = list(map(at_same_address, made))

            def launch():
                values = [leaf for leaf in tree_leaves(op(*given, **named)) if isinstance(leaf, torch.Tensor)]
                for place, value in zip(places, values, strict=True):
                    place.copy_(value)

            self.launches.append(launch)
        self.owned += [tensor.untyped_storage() for tensor in made]
        return result

    def note_launch(self, operation, direction, args):
        copy = type(args).from_buffer_copy(args)
        if hasattr(args, "tensor_count"):
            entries = ctypes.string_at(
                args.tensors, args.tensor_count * ctypes.sizeof(_native._layouts.UpdateTensor)
            )
            self.owned.append(entries := ctypes.create_string_buffer(entries))
            copy.tensors = ctypes.addressof(entries)
        self.launches.append(lambda: LAUNCH(operation, direction, copy) or 1 / 0)
        return True

    @torch.no_grad()
    def replay(self):
        for launch in self.launches:
            launch()


LAUNCH = _native.Operation.launch


class Capturer:
    def __init__(self, device):
        self.device = device

    def on_own_stream(self):
        return contextlib.nullcontext()

    def noting_waits(self, note):
        return contextlib.nullcontext()

    def free_memory(self):
        pass

    def capture(self, work, beside):
        graph = Graph()
        try:
            with (
                mock.patch.object(_native.Operation, "launch", lambda *given: graph.note_launch(*given)),
                # A layer's comparison waits for a plain call, as it does during a capture on a GPU.
                mock.patch("sparsesmith.trainers.recognise.stand_ins.is_capturing", lambda: True),
                graph,
            ):
                return graph, work()
        except RuntimeError as error:
            raise Obstacle(f"its capture failed: {error}") from error

    def replay(self, graph):
        graph.replay()


def without_code_generation(graph, inputs, options):
    """Inductor's kernels would bypass the dispatcher, and so the emulation."""
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)


@contextlib.contextmanager
def emulation():
    with (
        mock.patch.multiple(
            capture,
            is_on_gpu=lambda tensor: tensor.untyped_storage().resizable(),  # NumPy's arrays are not.
            current_device=lambda: torch.device("cpu"),
            unowned=at_same_address,
            Capturer=Capturer,
        ),
        mock.patch.object(_torch_private, "compile_with_inductor", without_code_generation),
    ):
        yield
