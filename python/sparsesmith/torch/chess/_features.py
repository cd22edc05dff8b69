"""board-features: from boards to both views' rows of indices."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ... import _layouts, _native
from .._core import arguments
from .._core.launch import Launcher, address, bucket_of, dense
from .._core.ops import Op

_NATIVE = _native.Operation("board_features", passes=("forward",))


class Inputs(NamedTuple):
    boards: Tensor
    piece_tables: Tensor | None
    attack_table: Tensor | None
    pair_table: Tensor | None


def _count(piece_tables: Tensor | None) -> int:
    return 0 if piece_tables is None else piece_tables.shape[0]


def _slots(piece_tables: Tensor | None, *relations: Tensor | None) -> int:
    return 32 * _count(piece_tables) + 128 * sum(table is not None for table in relations)


class _BoardFeatures(Op[Inputs]):
    name, results = "board_features", "(Tensor, Tensor)"

    def check(self, given: Inputs) -> None:
        boards, device = given.boards, given.boards.device
        if not arguments.is_supported(device) and device.type != "meta":
            raise ValueError(f"boards is on {device}; sparsesmith runs on NVIDIA GPUs and on the CPU")
        arguments.require_matrix("boards", boards, (torch.uint8,), device, "[positions, 32]")
        arguments.require_shape(
            "boards", boards, (torch.uint8,), device, (boards.shape[0], _layouts.BOARD_BYTES)
        )
        shapes = (_count(given.piece_tables), 2, 64, 12, 64), (2, 2, 12, 64, 12, 64), (2, 2, 2, 64, 2, 64)
        for name, table, shape in zip(given._fields[1:], given[1:], shapes, strict=True):
            arguments.require_shape(name, table, (torch.int32,), device, shape)

    def allocate(self, given: Inputs) -> tuple[Tensor, Tensor]:
        new, shape = given.boards.new_empty, (given.boards.shape[0], _slots(*given[1:]))
        return new(shape, dtype=torch.int32), new(shape, dtype=torch.int32)

    def plan(self, given: Inputs) -> Launcher:
        batch, count = given.boards.shape[0], _count(given.piece_tables)
        template = _native.sized(_layouts.BoardFeaturesArgs, batch=batch, piece_table_count=count)
        return Launcher(_NATIVE, _layouts.FORWARD, template, given.boards, None, bucket_of(batch))

    def run(self, launcher: Launcher, given: Inputs) -> tuple[Tensor, Tensor]:
        (white, black), args = self.allocate(given), launcher.new_args()
        boards = given.boards.contiguous()
        kept = [boards.clone() if boards.data_ptr() % 8 else boards, *map(dense, given[1:])]
        args.boards, args.piece_tables, args.attack_table, args.pair_table = map(address, kept)
        args.white_indices, args.black_indices = white.data_ptr(), black.data_ptr()
        launcher.launch(args, white)
        return white, black


_board_features = _BoardFeatures(Inputs)


class FeatureSet(nn.Module):
    """It is called with a reader's boards, and gives White's and Black's int32 rows of `max_active` indices.

    docs/operations.md has the layout of the int32 tables. They follow the boards to their device, and are no
    part of a state dict.
    """

    piece_tables: Tensor | None
    attack_table: Tensor | None
    pair_table: Tensor | None

    def __init__(
        self,
        piece_tables: Tensor | None = None,
        attack_table: Tensor | None = None,
        pair_table: Tensor | None = None,
    ) -> None:
        super().__init__()
        tables = dict(piece_tables=piece_tables, attack_table=attack_table, pair_table=pair_table)
        arguments.require_tensors(**tables)
        for name, table in tables.items():
            setattr(self, name, table)
        self.max_active = _slots(*tables.values())
        if self.max_active == 0:
            raise ValueError("a feature set needs at least one table")

    def forward(self, boards: Tensor) -> tuple[Tensor, Tensor]:
        arguments.require_tensors(boards=boards)
        for name in Inputs._fields[1:]:
            if (table := getattr(self, name)) is not None and table.device != boards.device:
                setattr(self, name, table.to(boards.device))
        rows: tuple[Tensor, Tensor] = _board_features(
            Inputs(boards, self.piece_tables, self.attack_table, self.pair_table)
        )
        return rows


def _bucket_of_each_square(king_buckets: Sequence[int] | Tensor | None, mirrored: bool) -> Tensor:
    if king_buckets is None:
        return torch.zeros(64, dtype=torch.int64, device="cpu")
    buckets = torch.as_tensor(king_buckets, device="cpu").flatten()
    if len(buckets) not in ((32, 64) if mirrored else (64,)):
        raise ValueError(
            f"king_buckets has {len(buckets)} entries; it needs one for each of the 64 squares, or with "
            "mirrored=True for the 32 of files a to d"
        )
    if buckets.is_floating_point() or buckets.min() < 0 or buckets.max() >= 64:
        raise ValueError("king_buckets must be integers from 0 to 63")
    ranks = buckets.long().view(8, -1)
    if len(buckets) == 32:
        return torch.cat([ranks, ranks.flip(1)], 1).flatten()
    if mirrored and not torch.equal(ranks, ranks.flip(1)):
        raise ValueError("king_buckets differs between mirrored squares; give only the 32 of files a to d")
    return ranks.flatten()


class PieceSquare(FeatureSet):
    """bullet's inputs: 768 * the king's bucket + 384 * (0 for an own piece, else 1) + 64 * type + square.

    Black's view flips the ranks. If `mirrored`, a view also flips the files while its king is on files e to
    h. `king_buckets` starts at a1 and goes rank by rank. The indices are below `num_inputs`.
    """

    def __init__(self, king_buckets: Sequence[int] | Tensor | None = None, mirrored: bool = False) -> None:
        buckets = _bucket_of_each_square(king_buckets, mirrored)
        view, king, piece, square = torch.meshgrid(
            *(torch.arange(size, device="cpu") for size in (2, 64, 12, 64)), indexing="ij"
        )
        flip = 56 * view + 7 * (king % 8 >= 4) * bool(mirrored)
        table = 768 * buckets[king ^ flip] + 384 * (piece % 2 ^ view) + 64 * (piece // 2) + (square ^ flip)
        super().__init__(table.int()[None])
        self.num_inputs = 768 * (int(buckets.max()) + 1)
