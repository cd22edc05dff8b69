"""Small runs of every module and optimizer that has state.

With release 0.2 installed, `python resumed_runs.py FOLDER` writes the checkpoints in checkpoints-0.2/.
"""

import sys

import torch
import torch.distributed.checkpoint as dcp
from torch import nn

import sparsesmith.torch as sst

RULES = ["sgd", "adagrad", "rowwise_adagrad", "adam"]
DENSE = {
    "SGD": lambda weights: sst.optim.SGD(weights, 0.05, momentum=0.9),
    "AdamW": lambda weights: sst.optim.AdamW(weights, 0.05),
    "Ranger": lambda weights: sst.optim.Ranger(weights, 0.05, weight_decay=0.01, clamp=(-0.2, 0.2)),
    "fused": lambda weights: torch.optim.AdamW(weights, 0.05, fused=True),
}
RELEASED = ["SGD", "AdamW", "Ranger", "Ranger in eval mode", *[f"{rule} in backward" for rule in RULES]]


class Run:
    def __init__(self, name, device="cpu", layer=nn.Linear):
        self.name, self.device, kind = name, device, name.split()[0]
        if kind in DENSE:
            self.model = layer(12, 4, device=device)
            self.optimizer = DENSE[kind](self.model.parameters())
            return
        in_backward = name.endswith("in backward")
        self.model = sst.EmbeddingBagCollection(
            [(5, 4), (3, 2)], "sum", kind if in_backward else None, 0.1, device, torch.bfloat16
        )
        self.optimizer = None if in_backward else sst.optim.TableOptimizer(self.model, kind, 0.1)

    def train(self, steps):
        if self.name.endswith("eval mode"):
            self.optimizer.train()
        for step in steps:
            numbers = (torch.arange(60, device=self.device) * (step + 1.7)).sin()
            self.model.zero_grad()
            if isinstance(self.model, nn.Linear):
                batch = numbers.view(5, 12).relu()
                out = self.model(batch.to_sparse() if isinstance(self.model, sst.SparseLinear) else batch)
            else:
                out = self.model((numbers[:8] + 1.2).long(), torch.arange(0, 9, 2, device=self.device))
            out.float().sin().sum().backward()
            if self.optimizer:
                self.optimizer.step()
        if self.name.endswith("eval mode"):
            self.optimizer.eval()
        return [weight.detach().clone() for weight in self.model.parameters()]

    def parts(self):
        return {"model": self.model} | ({"optimizer": self.optimizer} if self.optimizer else {})

    def state_dict(self):
        return {key: part.state_dict() for key, part in self.parts().items()}

    def load_state_dict(self, state):
        for key, part in self.parts().items():
            part.load_state_dict(state[key])


if __name__ == "__main__":
    torch.manual_seed(0)
    runs = {name: Run(name) for name in RELEASED}
    for run in runs.values():
        run.train(range(7))
    states = {name: run.state_dict() for name, run in runs.items()}
    dcp.save(states, checkpoint_id=f"{sys.argv[1]}/distributed")
    torch.save(states, f"{sys.argv[1]}/state_dicts.pt")
    torch.save({name: run.parts() for name, run in runs.items()}, f"{sys.argv[1]}/objects.pt")
    torch.save(
        {name: run.train(range(7, 13)) for name, run in runs.items()}, f"{sys.argv[1]}/later_weights.pt"
    )
