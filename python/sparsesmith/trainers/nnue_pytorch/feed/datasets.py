"""Our reader gives the batches of the trainer's FixedNumBatchesDataset, whose own loader never starts."""

import collections
import functools
import itertools
import weakref
from typing import Any

import torch
from torch import Tensor

from ....torch import chess
from ....torch._core import arguments
from ... import known, summary
from . import resuming
from .loader import Declined, Loader, code_of

_PIECE = "loader"
# The host often limits the step, so the features and labels of a few small batches are made together.
_POSITIONS_AT_ONCE = 1 << 16

# `Feed` compares every loader with ours before it stands in, so trusted code needs no further trial.
known.pieces[_PIECE] = known.Piece(
    "feed", "the trainer's own loader reads the data", code_of, is_compared=True
)


class Feed:
    """Raises Declined unless it gives what the trainer's loader would, and ValueError for a bad file."""

    def __init__(self, batches: Any, number: int) -> None:
        from .checks import checked_features  # It needs NumPy, which a trainer with a known loader has.

        if torch.utils.data.get_worker_info() is not None:
            raise Declined("the dataset is in a DataLoader's worker process")
        try:
            loader = self._loader = Loader(batches)
        except AttributeError as error:
            raise Declined(f"the loader has another form than sparsesmith knows ({error})") from None
        if not arguments.is_supported(loader.device):
            raise Declined(f"the batches go to {loader.device}, which is no NVIDIA GPU")
        # A DistributedSampler deals the indices out, so each rank has one of these near an epoch's end.
        self._last_indices = range(len(batches) - loader.ranks, len(batches))
        self._ready: collections.deque[tuple[Tensor, ...]] = collections.deque()
        self._reader = chess.Reader(
            loader.paths,
            loader.batch_size,
            loader.filters,
            cycle=loader.cycles,
            seed=torch.initial_seed() + (number << 48),
            rank=loader.rank,
            ranks=loader.ranks,
            device=loader.device,
        )
        self._features = known.apart_from_training(functools.partial(checked_features, loader))
        self._bookmark = resuming.Bookmark(number, self._reader, loader.rank, loader.ranks)

    def batch(self, index: int) -> tuple[Tensor, ...]:
        if not self._ready:
            size = self._loader.batch_size
            together = self._loader.batch(
                self._reader.peek(max(1, _POSITIONS_AT_ONCE // size)), self._features
            )
            self._ready.extend(zip(*[tensor.split(size) for tensor in together], strict=True))
        self._bookmark.advance()
        if index in self._last_indices:
            self._bookmark.publish()
        return self._ready.popleft()


def _start(batches: Any, number: int) -> Feed | None:
    if not (
        known.holds_now(_PIECE, type(batches), type(getattr(batches, "dataset", None)))
        and known.hides_none(batches, _PIECE, "_start_prefetching", "_prefetch_worker")
    ):
        return None
    try:
        feed = Feed(batches, number)
    except Declined as cause:
        known.decline(_PIECE, str(cause))
        return None
    summary.note_active("feed")
    return feed


def patch(definer: Any) -> None:
    original_init, original_getitem = definer.__init__, definer.__getitem__
    # Datasets are numbered as they are made, which is the same order in a resumed run.
    counter = itertools.count()
    numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
    feeds: weakref.WeakKeyDictionary[Any, Feed | None] = weakref.WeakKeyDictionary()

    @functools.wraps(original_init)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        numbers[self] = next(counter)
        original_init(self, *args, **kwargs)

    @functools.wraps(original_getitem)
    def getitem(self: Any, idx: int) -> Any:
        if self not in feeds:
            feeds[self] = _start(self, numbers[self] if self in numbers else next(counter))
        feed = feeds[self]
        return original_getitem(self, idx) if feed is None else feed.batch(idx)

    definer.__init__, definer.__getitem__ = init, getitem
