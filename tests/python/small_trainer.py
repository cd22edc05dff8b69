"""Writes a small trainer that has the modules, classes and order of calls which the drop-in looks for."""

import inspect

import update_rules
from test_patch import FUSED_LAYOUT, QUANTIZE

SOURCES = {
    "model/__init__.py": "from .nnue import NNUE, make_batch",
    "model/quantize.py": QUANTIZE,
    "model/modules/__init__.py": "",
    "model/modules/feature_transformer/__init__.py": "",
    "model/modules/feature_transformer/definition.py": FUSED_LAYOUT["definition"],
    "model/modules/feature_transformer/composed_feature_transformer.py": FUSED_LAYOUT[
        "composed_feature_transformer"
    ],
    "model/modules/stacked_linear.py": """
        import torch
        from torch.nn import functional as F

        class StackedLinear(torch.nn.Module):
            def __init__(self, inputs, out_features, count, quantization=None, key=None):
                super().__init__()
                self.out_features, self.count = out_features, count
                self.all = torch.nn.Linear(inputs, count * out_features)

            def forward(self, rows, buckets, rounds=False):
                every = F.linear(rows, self.all.weight, self.all.bias)
                return self.select_output(every, buckets)

            def select_output(self, every, buckets):
                return every.unflatten(1, (self.count, -1)).take_along_dim(buckets.view(-1, 1, 1), 1)[:, 0]
    """,
    "model/nnue.py": """
        import oracle, torch
        from .modules.feature_transformer.composed_feature_transformer import Net
        from .modules.stacked_linear import StackedLinear

        class Settings:
            def __init__(self, **values):
                vars(self).update(values)

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.head, self.quantization = Net(), StackedLinear(32, 1, 8), Settings()

            def forward(self, *positions):
                rows, white, black = self.first(*positions)
                return self.head(rows, positions[4]) + white - black

        class Lambda(torch.nn.Module):
            def forward(self, loss_params, current_step, max_steps, is_training, scorenet):
                return 1 - current_step / max_steps + torch.rand_like(scorenet) / 8

        class Mean(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.values = []

            def update(self, loss):
                self.values.append(loss.item())

            def compute(self):
                return torch.tensor(self.values).mean()

        class NNUE(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.model, self.lambda_scheduler, self.max_steps = Model(), Lambda(), 40
                self.config = Settings(loss_params=Settings(power=2.0))
                self.loss_metrics = torch.nn.ModuleDict({"train_loss_epoch": Mean()})

            def compute_loss(self, batch, step):
                return self.loss_of(self.model(*batch[:5]), batch[5], step)

            def loss_of(self, score, target, step):
                settings = self.config.loss_params
                share = self.lambda_scheduler(settings, step, self.max_steps, self.training, score)
                return (score - share * target).abs().pow(settings.power).mean()

            def train_step(self, batch, epoch, step, wrapped=None):
                loss = self.loss_of((wrapped or self.model)(*batch[:5]), batch[5], step)
                self.loss_metrics["train_loss_epoch"].update(loss)
                return {"loss": loss, "train_loss": loss.detach()}

        def make_batch():
            return *oracle.positions(48, 12, 60), torch.randn(48, 1)
    """,
    "trainer/engine.py": """
        import torch

        class SimpleTrainer:
            def __init__(self, model, optimizer, device, rank, world_size):
                self.model, self.optimizer, self.device = model, optimizer, torch.device(device)
                self.rank, self.world_size = rank, world_size
                self.global_step, self.gradient_clip_val = 0, 1.5
                self.callbacks, self._schedulers, self.callback_metrics = [], [], {}
                wrap = torch.nn.parallel.DistributedDataParallel
                self._ddp_model = wrap(model.model) if world_size > 1 else None

            def _training_step(self, batch):
                return self.model.train_step(batch, 0, self.global_step, self._ddp_model)

            def _train_epoch(self, train_loader):
                for batch in train_loader:
                    outputs = self._training_step([tensor.to(self.device) for tensor in batch])
                    self.optimizer.zero_grad()
                    outputs["loss"].backward()
                    if self.gradient_clip_val:
                        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.gradient_clip_val)
                    self.optimizer.step()
                    self.global_step += 1
                    self.callback_metrics["train_loss"] = float(outputs["train_loss"])
                    for each in [*[scheduler.step for scheduler in self._schedulers], *self.callbacks]:
                        each()
    """,
    # It trains for two epochs, with a resume and new settings between them, and saves all that it can see.
    "train.py": """
        import copy, os, sys, torch, model
        from trainer.engine import SimpleTrainer
        from update_rules import PlainRanger

        device, path = sys.argv[1:]
        rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        if ranks > 1:
            torch.distributed.init_process_group("gloo")
        if loop := sys.modules.get("sparsesmith.trainers.nnue_pytorch_loop"):
            loop._has_graphs = lambda device: True  # On the CPU, all of that route runs but the capture.
        torch.manual_seed(rank)
        net = model.NNUE().to(device)
        optimizer = PlainRanger([{"params": [p]} for p in net.parameters()], 0.002, weight_decay=0.01)
        trainer, seen = SimpleTrainer(net, optimizer, device, rank, ranks), []
        trainer._schedulers.append(torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95))

        def look():
            net.model.head.all.weight.data.clamp_(-0.1, 0.1)
            norm = net.model.first.weight.grad.norm()
            seen.append([trainer.callback_metrics["train_loss"], trainer.gradient_clip_val, norm])

        replays = 12
        trainer.callbacks.append(look)
        for epoch in range(2):
            trainer._train_epoch([model.make_batch() for _ in range(8)])
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
            optimizer.lookahead_step = 0
            net.model.first.weight.data = net.model.first.weight.data.clone()
            net.config.loss_params.power = 2.5
        if loop and device == "cuda" and (passes := loop.parts_of[trainer].passes):
            assert passes.replays == replays
        losses = net.loss_metrics["train_loss_epoch"].values
        states = net.state_dict(), optimizer.state_dict()["state"]
        torch.save([seen, losses, states, torch.rand(1)], f"{path}{rank}")
    """,
}


def write_small_trainer(scripts, old="", new=""):
    """`old` becomes `new`, as in a fork."""
    sources = {**SOURCES, "update_rules.py": inspect.getsource(update_rules)}
    assert any(old in source for source in sources.values())
    for name, source in sources.items():
        scripts.write(name, source.replace(old, new) if old else source)
