"""Evaluates a saved net as an engine does, from the file's bytes and a board alone."""

import numpy as np
from position_files import WHITE_KING

TABLE, HEAD, CENTIPAWNS = 255, 64, 400
KING_BUCKETS = ["0123", "4455", "6666", "7777", "8888", "8888", "9999", "9999"]


class Engine:
    def __init__(self, path, kind):
        self.kind, self._content, self._at = kind, path.read_bytes(), 0
        width = {"simple": 128, "buckets": 1024, "layers": 1536}[kind]
        rows, heads = (768, 1) if kind == "simple" else (7680, 8)
        self.table, self.bias = self._take("<i2", rows, width), self._take("<i2", width)
        if kind == "layers":
            self.layers = [(self._take("i1", heads, 16, width), self._take("<f4", heads, 16))]
            for inputs, outputs in ((16, 32), (32, 1)):
                self.layers.append(
                    (self._take("<f4", heads, outputs, inputs), self._take("<f4", heads, outputs))
                )
        else:
            self.layers = [(self._take("<i2", heads, 1, 2 * width), self._take("<i2", heads, 1))]
        assert len(self._content) == -(-self._at // 64) * 64

    def _take(self, dtype, *shape):
        array = np.frombuffer(self._content, dtype, np.prod(shape), self._at)
        self._at += array.nbytes
        return array.reshape(shape)

    def _accumulator(self, pieces, colour):
        own = {square ^ 56 * colour: piece ^ colour for square, piece in pieces.items()}
        king = next(square for square, piece in own.items() if piece == WHITE_KING)
        first = flip = 0
        if self.kind != "simple":
            flip = 7 if king % 8 > 3 else 0
            first = 768 * int(KING_BUCKETS[king // 8][king % 8 ^ flip])
        rows = [
            first + 384 * (piece % 2) + 64 * (piece // 2) + (square ^ flip) for square, piece in own.items()
        ]
        return (self.bias + self.table[rows].sum(0, dtype=np.int16)).clip(0, TABLE).astype(np.int64)

    def evaluate(self, position):
        """Gives centipawns for the side to move."""
        views = [self._accumulator(position.pieces, colour) for colour in (0, 1)][
            :: 1 if position.white_to_move else -1
        ]
        bucket = 0 if self.kind == "simple" else (len(position.pieces) - 2) // 4
        (weight, bias), *later = [(weight[bucket], bias[bucket]) for weight, bias in self.layers]
        if self.kind != "layers":
            total = int(int(weight[0] @ np.concatenate(views) ** 2) / TABLE) + int(bias[0])
            return int(total * CENTIPAWNS / (TABLE * HEAD))
        x = (
            weight @ np.concatenate([view.reshape(2, -1).prod(0) for view in views]) / (TABLE * TABLE * HEAD)
            + bias
        )
        for weight, bias in later:
            x = weight @ x.clip(0, 1) ** 2 + bias
        return int(x[0] * CENTIPAWNS)
