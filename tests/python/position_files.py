"""Made-up positions and a small encoder. The C++ tests cover the formats themselves."""

import random
import struct
from typing import NamedTuple

WHITE_KING, BLACK_KING = 10, 11


class Position(NamedTuple):
    pieces: dict  # Each occupied square has twice its piece's type, plus its colour.
    white_to_move: bool
    score: int
    result: int
    ply: int


def random_positions(count, seed=0):
    """The scores count up from 1, so a score names its position."""
    draw, positions = random.Random(seed), []
    for number in range(count):
        white, black, *squares = draw.sample(range(64), draw.randint(2, 20))
        pieces = {square: draw.randrange(0 if 8 <= square < 56 else 2, 10) for square in squares}
        pieces = dict(sorted({**pieces, white: WHITE_KING, black: BLACK_KING}.items()))
        positions.append(
            Position(pieces, draw.random() < 0.5, number + 1, draw.randint(-1, 1), draw.randrange(200))
        )
    return positions


def _stem(position):
    nibbles = [
        15 if piece == BLACK_KING and not position.white_to_move else piece
        for piece in position.pieces.values()
    ]
    packed = sum(nibble << 4 * i for i, nibble in enumerate(nibbles)).to_bytes(16, "little")
    occupied, result = sum(1 << square for square in position.pieces), (0, 2, 1)[position.result]
    return struct.pack(
        ">Q16s5H",
        occupied,
        packed,
        0,
        2 * abs(position.score) - (position.score < 0),
        result << 14 | position.ply,
        0,
        0,
    )


def write_binpack(path, positions, chunk_positions=2000):
    """Each position is a chain of its own."""
    with open(path, "wb") as file:
        for first in range(0, len(positions), chunk_positions):
            chunk = b"".join(map(_stem, positions[first : first + chunk_positions]))
            file.write(b"BINP" + struct.pack("<I", len(chunk)) + chunk)
    return str(path)
