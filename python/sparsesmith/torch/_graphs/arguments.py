"""How a call's arguments reach a graph: as copies, or where their producer wrote them."""

import collections
from collections.abc import Sequence

from torch import Tensor

from ... import _torch_private as private
from .trace import Obstacle

# A joint copy saves the host a launch, but moves a tensor larger than this at half the speed.
LARGE_BYTES = 8 << 20
# Reading in place takes more captures, which only a graph that lasts repays.
LEAST_REPLAYS = 256
_MOST_ADDRESSES, _WINDOW, _LEAST_IN_WINDOW = 4, 16, 5

Addresses = tuple[int, ...]


def _place_for(argument: Tensor) -> Tensor:
    """Compiled code expects the argument's own strides."""
    if any(stride == 0 and size > 1 for size, stride in zip(argument.shape, argument.stride(), strict=True)):
        raise Obstacle("it is given an expanded tensor; pass a contiguous one")
    place = argument.new_empty_strided(argument.shape, argument.stride()).copy_(argument.detach())
    return place.requires_grad_(argument.requires_grad)


class Copies:
    """A graph's own copies of the arguments, by their positions among the inputs."""

    def __init__(self, inputs: Sequence[Tensor], places: dict[int, Tensor]) -> None:
        self.places = places
        groups: dict[object, list[int]] = {}
        for i in places:
            groups.setdefault(i if inputs[i].nbytes > LARGE_BYTES else inputs[i].dtype, []).append(i)
        self._launches = [([places[i].detach() for i in group], group) for group in groups.values()]

    @classmethod
    def of(cls, inputs: Sequence[Tensor], positions: Sequence[int]) -> "Copies":
        """A tensor that stands twice has one place."""
        places = {id(inputs[i]): _place_for(inputs[i]) for i in positions}
        return cls(inputs, {i: places[id(inputs[i])] for i in positions})

    def without(self, inputs: Sequence[Tensor], positions: Sequence[int]) -> "Copies":
        return Copies(inputs, {i: place for i, place in self.places.items() if i not in positions})

    def fill(self, inputs: Sequence[Tensor]) -> None:
        for places, positions in self._launches:
            sources = [t.detach() if (t := inputs[i]).requires_grad else t for i in positions]
            places[0].copy_(sources[0]) if len(places) == 1 else private.copy_each(places, sources)


def is_large_index_tensor(tensor: Tensor) -> bool:
    """Only these are read in place. A float might be a gradient, which lies where a replay writes."""
    is_float = tensor.is_floating_point() or tensor.is_complex()
    return tensor.nbytes > LARGE_BYTES and not (is_float or tensor.is_inference())


class RecurringAddresses:
    """Notices a producer that writes its batches to a few addresses in turn, as PyTorch's allocator does."""

    def __init__(self) -> None:
        self._recent: collections.deque[Addresses] = collections.deque(maxlen=_WINDOW)
        self._accepted = 0

    def accepts(self, addresses: Addresses) -> bool:
        """Notes a call that is about to be copied, and says whether its addresses deserve a graph."""
        self._recent.append(addresses)
        # Kernels were prepared for the alignment of a new tensor.
        is_accepted = (
            self._accepted < _MOST_ADDRESSES
            and self._recent.count(addresses) >= _LEAST_IN_WINDOW
            and not any([address % 16 for address in addresses])
        )
        self._accepted += is_accepted
        return is_accepted
