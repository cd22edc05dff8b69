"""Questions a trainer's loader library. It runs as a script in a child process, because the library crashes
on bad input and shares its tables with any other version of itself. It imports no PyTorch, so it starts
quickly.

python probe.py FOLDER reads request.json there, and writes answer.npz.
"""

import ctypes
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

WHITE_KING, BLACK_KING = 10, 11
WIDE_FIELDS = ("white", "black", "white_values", "black_values")
_BATCH = 1024
_EMPTY_FEN = np.frombuffer(b"/".join([b"." * 8] * 8) + b" w - - 0 1\0", np.uint8)
_LETTERS = np.frombuffer(b"PpNnBbRrQqKk", np.uint8)


def fingerprints(columns: Iterable[Array]) -> Array:
    """A number for each position, from columns of 32-bit items. The order within a row does not matter."""
    result: Any = np.uint64(0)
    for column in columns:
        mixed = column.reshape(len(column), -1).view(np.uint32) * np.uint32(0x9E3779B1)
        mixed ^= mixed >> 15
        result = result * np.uint64(0xD1342543DE82EF95) + mixed.sum(1, dtype=np.uint32)
    return np.asarray(result)


def _struct(fields: list[tuple[str, str]]) -> Any:
    def kind(name: str) -> Any:
        return ctypes.POINTER(kind(name[3:])) if name.startswith("LP_") else getattr(ctypes, name)

    return type("Struct", (ctypes.Structure,), {"_fields_": [(name, kind(of)) for name, of in fields]})


def _column(batch: Any, name: str) -> Array:
    return np.ctypeslib.as_array(
        getattr(batch, name), (batch.size, batch.max_active_features if name in WIDE_FIELDS else 1)
    )


def _fens(placings: tuple[tuple[Any, Any], ...]) -> tuple[Array, Array]:
    """Gives the boards' FENs as one run of C strings, and the offset of each."""
    count = np.broadcast(*[value for placing in placings for value in placing]).size
    letters = np.tile(_EMPTY_FEN[:, None], count)
    for piece, square in placings:
        letters[9 * (7 - square // 8) + square % 8, np.arange(count)] = _LETTERS[piece]
    is_empty = letters == ord(".")
    # The first square of an empty run gets the run's length, and the others are dropped.
    run = np.zeros(count, np.uint8)
    for place in reversed(range(len(letters))):
        run = (run + 1) * is_empty[place]
        np.copyto(letters[place], run + ord("0"), where=is_empty[place])
    is_kept = ~(is_empty & np.roll(is_empty, 1, axis=0))
    lengths = is_kept.sum(0)
    return letters.T[is_kept.T], lengths.cumsum() - lengths


class Library:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request, self._dll = request, ctypes.CDLL(request["library"])
        batch = ctypes.POINTER(_struct(request["batch_fields"]))
        self._dll.get_sparse_batch_from_fens.restype = self._dll.fetch_next_sparse_batch.restype = batch
        self._dll.create_sparse_batch_stream.restype = ctypes.c_void_p
        self.inputs = 0

    def rows(self, part: str, *placings: tuple[Any, Any]) -> Array:
        """Each placing has a piece and a square, for one board or for each. Gives the first three slots of
        each board's rows, as [view, board, slot], and sets `inputs`."""
        fens, starts = _fens(placings)
        count, addresses = len(starts), starts.astype(np.uintp) + np.uintp(fens.ctypes.data)
        rows, zeros = np.empty((2, count, 3), np.int32), (ctypes.c_int * _BATCH)()
        for first in range(0, count, _BATCH):
            some = addresses[first : first + _BATCH]
            batch = self._dll.get_sparse_batch_from_fens(part.encode(), len(some), some.ctypes, *[zeros] * 3)
            if not batch:
                sys.exit(f"the library has no feature set {part}")
            for view, name in enumerate(("white", "black")):
                rows[view, first : first + _BATCH] = _column(batch.contents, name)[:, :3]
            self.inputs = batch.contents.num_inputs
            self._dll.destroy_sparse_batch(batch)
        return rows

    def replay(self) -> Array:
        """The sorted fingerprints of the positions that one worker keeps of the sample."""
        request, found = self._request, [np.empty(0, np.uint64)]
        stream = self._dll.create_sparse_batch_stream(
            request["feature_set"].encode(),
            1,
            1,
            (ctypes.c_char_p * 1)(request["sample"].encode()),
            _BATCH,
            ctypes.c_bool(False),
            _struct(request["flag_fields"])(**request["flags"]),
            _struct([("rank", "c_int"), ("world_size", "c_int")])(0, 1),
        )
        while batch := self._dll.fetch_next_sparse_batch(ctypes.c_void_p(stream)):
            found.append(fingerprints(_column(batch.contents, name) for name in request["columns"]))
            self._dll.destroy_sparse_batch(batch)
        self._dll.destroy_sparse_batch_stream(ctypes.c_void_p(stream))
        return np.sort(np.concatenate(found))


def _may_stand(piece: Array, square: Array) -> Array:
    return (piece >= 2) | ((square >= 8) & (square < 56))


def _reaches(piece: Array, start: Array, end: Array) -> Array:
    """Whether a piece attacks `end` on an empty board. A pawn also reaches the square just ahead."""
    files, ranks, kind = abs(end % 8 - start % 8), end // 8 - start // 8, piece // 2
    diagonal, straight = files == abs(ranks), files * ranks == 0
    pawn = (files <= 1) & (ranks == 1 - 2 * (piece % 2))
    by_kind = [pawn, abs(files * ranks) == 2, diagonal, straight, diagonal | straight]
    return np.asarray(np.choose(kind, by_kind) & (start != end))


def _sums(rows: Array) -> Array:
    """Padding adds nothing, so two such sums differ by one more than a new index."""
    return np.asarray((rows + 1).sum(-1))


def learn_pieces(library: Library, part: str) -> Array:
    table = np.full((2, 64, 12, 64), -1, np.int32)
    white, black = np.nonzero(~np.eye(64, dtype=bool))
    bare = np.full((2, 64, 64, 3), -1, np.int32)
    bare[:, white, black] = library.rows(part, (WHITE_KING, white), (BLACK_KING, black))
    bare[1] = bare[1].swapaxes(0, 1).copy()
    for view, king in np.ndindex(2, 64):
        others = np.delete(np.arange(64), king)
        rows = bare[view, king, others]
        own = max(set.intersection(*map(set, rows.tolist())))
        table[view, king, WHITE_KING + view, king] = own
        table[view, king, BLACK_KING - view, others] = _sums(rows) - own - 2
    # The second place of the other king frees the square that the first one took.
    for apart in (36, 32):
        king, piece, square = np.indices((64, 10, 64)).reshape(3, -1)
        is_free = (square != king) & (square != king ^ apart)
        is_new = (apart == 36) | (square == king ^ 36) | (square == king ^ apart ^ 36)
        king, piece, square = (
            axis[is_free & is_new & _may_stand(piece, square)] for axis in (king, piece, square)
        )
        sums = _sums(library.rows(part, (WHITE_KING, king), (BLACK_KING, king ^ apart), (piece, square)))
        for view, own in enumerate((king, king ^ apart)):
            table[view, own, piece, square] = sums[view] - _sums(bare[view, own, own ^ apart]) - 1
    return table


def learn_relations(library: Library, part: str, are_pairs: bool) -> Array:
    """Gives the table of pawn pairs or of attacks, from boards with two pieces beside the kings."""
    kinds, probed = (2, 2) if are_pairs else (12, 10)
    table = np.full((2, 2, kinds, 64, kinds, 64), -1, np.int32)
    first, start, second, end = np.indices((probed, 64, probed, 64), sparse=True)
    related = (start < end) & (abs(start % 8 - end % 8) <= 1) if are_pairs else _reaches(first, start, end)
    first, start, second, end = np.nonzero(related & _may_stand(first, start) & _may_stand(second, end))
    # Where two pieces attack each other, the lower square's attack gets the row's first index.
    slot = (_reaches(second, end, start) & (start > end)).astype(int)
    for half in (0, 1):
        # No line goes through three of these squares, so two of them are free for the kings.
        corner = np.array([0, 1, 8, 9])[:, None] + 6 * half
        in_line = (corner % 8 - start % 8) * (end // 8 - start // 8) == (corner // 8 - start // 8) * (
            end % 8 - start % 8
        )
        white, black = corner[np.argsort(in_line, axis=0)[:2], 0]
        rows = library.rows(part, (WHITE_KING, white), (BLACK_KING, black), (first, start), (second, end))
        table[:, half, first, start, second, end] = rows[:, np.arange(len(slot)), slot]
    return table


def learn(library: Library, feature_set: str) -> dict[str, Any]:
    """Gives board-features' tables by their names, and `inputs`."""
    learned: dict[str, Any] = {"inputs": 0}
    kings = (WHITE_KING, 4), (BLACK_KING, 60)
    for part in feature_set.split("+"):
        if library.rows(part, *kings, (2, 27)).max() >= 0:
            name, table = "piece_tables", learn_pieces(library, part)[None]
        else:
            are_pairs = bool(library.rows(part, *kings, (0, 8), (1, 48)).max() >= 0)
            name, table = (
                "pair_table" if are_pairs else "attack_table",
                learn_relations(library, part, are_pairs),
            )
            if name in learned:
                sys.exit(f"{part} is a second set of {'pawn pairs' if are_pairs else 'attacks'}")
        table[table >= 0] += learned["inputs"]
        learned[name] = np.concatenate([learned[name], table]) if name in learned else table
        learned["inputs"] += library.inputs
    return learned


def main() -> None:
    folder = Path(sys.argv[1])
    request = json.loads((folder / "request.json").read_text())
    library = Library(request)
    learned = learn(library, request["feature_set"]) if request["learns"] else {}
    np.savez(folder / "answer.npz", fingerprints=library.replay(), **learned)


if __name__ == "__main__":
    main()
