"""Whether this process trains together with others."""

import torch


def has_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def has_other_ranks() -> bool:
    return has_process_group() and torch.distributed.get_world_size() > 1
