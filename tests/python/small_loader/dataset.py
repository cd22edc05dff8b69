from types import SimpleNamespace

import torch

from . import stream

THE_TRAINERS_BATCH = "the trainer's batch"


class SparseBatchDataset:
    def __init__(self, paths, feature_set="Leaps+Pieces+Pairs", rank=0, ranks=1, **flags):
        self.filenames, self.feature_set, self.batch_size, self.cyclic = paths, feature_set, 50, True
        unfiltered = dict(filtered=False, wld_filtered=False, soft_early_fen_skipping=0)
        self.config = SimpleNamespace(**stream.FLAGS | unfiltered | flags)
        self.ddp_config = SimpleNamespace(rank=rank, world_size=ranks)


class FixedNumBatchesDataset(torch.utils.data.Dataset):
    def __init__(self, dataset, num_batches, device=None):
        self.dataset, self.num_batches, self.device = dataset, num_batches, device

    def _resolve_prefetch_device(self):
        return self.device and torch.empty(0, device=self.device).device

    def __len__(self):
        return self.num_batches

    def __getitem__(self, idx):
        return THE_TRAINERS_BATCH


class NNUE:
    def on_save_checkpoint(self, checkpoint):
        checkpoint["own"] = 1

    def on_load_checkpoint(self, checkpoint, resuming=True):
        assert checkpoint["own"] == 1
