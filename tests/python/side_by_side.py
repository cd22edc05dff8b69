"""Runs a trainer with and without the drop-in."""

import socket

import torch

RUN = ("-m", "sparsesmith", "run")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def train_both(scripts, script, *arguments, switches=(), ranks=1):
    """The script's first argument names its result, to which it adds its rank. For each side, the unpatched
    one first, this gives the ranks' results and the first rank's output and messages."""
    processes = {}
    for name, launcher in (("theirs", ()), ("ours", (*RUN, *switches))):
        group = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": free_port(),
            "WORLD_SIZE": str(ranks),
            "LOCAL_RANK": "0",
        }
        for rank in range(ranks):
            processes[name, rank] = scripts.start(
                *launcher, script, name, *arguments, **group, RANK=str(rank)
            )
    try:
        texts = {key: process.communicate(timeout=500) for key, process in processes.items()}
    finally:
        for process in processes.values():
            process.kill()
    assert not any(p.returncode for p in processes.values()), "\n".join(err for _, err in texts.values())
    return [
        ([torch.load(scripts.folder / f"{name}{rank}") for rank in range(ranks)], *texts[name, 0])
        for name in ("theirs", "ours")
    ]
