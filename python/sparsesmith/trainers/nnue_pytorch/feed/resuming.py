"""Keeps the readers' states in the trainer's checkpoints, under one key that the trainer itself ignores."""

import functools
import itertools
import weakref
from typing import Any

import torch

from .... import _torch_private as private
from ...._messages import say_once
from ....torch import chess

KEY = "sparsesmith_feed"

# A rank's place is a reader's state, and the number of batches that it has taken since that state.
Place = tuple[bytes, int]

# Under each dataset's number, it has the place of each rank from a checkpoint, until that dataset starts.
_loaded: dict[int, dict[int, Place]] = {}
_bookmarks: "weakref.WeakValueDictionary[int, Bookmark]" = weakref.WeakValueDictionary()


class Bookmark:
    """Resumes one dataset's reader, and gives the places of all ranks.

    One rank may save a checkpoint alone, so a collective could hang. Instead each rank leaves its state in
    the process group's store near each epoch's end. The saving rank knows how many batches the others have
    taken since, because all ranks take the same number. A rank may be up to an epoch ahead of the saving one,
    so the store has its last two states.
    """

    def __init__(self, number: int, reader: chess.Reader, rank: int, ranks: int) -> None:
        self._number, self._reader, self._rank, self._ranks = number, reader, rank, ranks
        self._store = private.default_store() if ranks > 1 and torch.distributed.is_initialized() else None
        self._taken = self._slot = self._next_publication = 0
        if (places := _loaded.pop(number, None)) is not None:
            self._resume(*places.get(rank, next(iter(places.values()))))
        _bookmarks[number] = self
        self.publish()

    def _resume(self, state: bytes, batches: int) -> None:
        try:
            self._reader.load_state_dict({"state": state})
        except ValueError as cause:
            say_once(f"the data starts from its beginning, and not where the checkpoint left it: {cause}")
            return
        for _ in range(batches):
            next(self._reader, None)

    def _key(self, rank: int, slot: int) -> str:
        return f"{KEY}/{self._number}/{rank}/{slot}"

    def advance(self) -> None:
        self._taken += 1
        next(self._reader)

    def publish(self) -> None:
        """Of the calls for an epoch's last `ranks` batches, only the first counts."""
        if self._store is not None and self._taken >= self._next_publication:
            self._slot, self._next_publication = 1 - self._slot, self._taken + self._ranks
            state = self._reader.state_dict()["state"]
            self._store.set(self._key(self._rank, self._slot), b"%d %b" % (self._taken, state))

    def places(self) -> dict[int, Place]:
        places = {self._rank: (self._reader.state_dict()["state"], 0)}
        for rank, slot in itertools.product(range(self._ranks), (0, 1)):
            if self._store is not None and self._store.check([key := self._key(rank, slot)]):
                taken, state = self._store.get(key).split(b" ", 1)
                since = self._taken - int(taken)
                if since >= 0 and (rank not in places or since < places[rank][1]):
                    places[rank] = state, since
        return places


def patch(definer: Any) -> None:
    original_save, original_load = definer.on_save_checkpoint, definer.on_load_checkpoint

    @functools.wraps(original_save)
    def on_save_checkpoint(self: Any, checkpoint: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if places := _loaded | {number: bookmark.places() for number, bookmark in _bookmarks.items()}:
            checkpoint[KEY] = places
        return original_save(self, checkpoint, *args, **kwargs)

    @functools.wraps(original_load)
    def on_load_checkpoint(self: Any, checkpoint: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        # The trainer says so where it takes only the weights.
        if kwargs.get("resuming", args[0] if args else True):
            _loaded.clear()
            _loaded.update(checkpoint.get(KEY, {}))
        return original_load(self, checkpoint, *args, **kwargs)

    definer.on_save_checkpoint, definer.on_load_checkpoint = on_save_checkpoint, on_load_checkpoint
