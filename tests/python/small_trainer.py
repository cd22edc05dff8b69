"""Writes a small trainer that has the classes, members and order of calls which the drop-in looks for."""

import inspect
import textwrap

import update_rules

SOURCES = {
    "model/__init__.py": "from .nnue import NNUE, NNUELightningConfig, make_batch",
    "model/quantize.py": """
        import oracle, torch

        OFFSET = 1e-5

        class QuantizationConfig:
            hidden_quantized_one = 128.0

        class QuantizationManager:
            def __init__(self, config):
                self.config, self.nnue2score = config, 2.0
                self.max_ft_activation, self.l0_correction_factor = 1.0, 0.5
                self.weight_scales_dict = {"ft_weight": 256.0, "ft_psqt_weight": 9600.0, "ft_bias": 256.0}

            def fake_quantize_weights(self, x, key):
                scale = self.weight_scales_dict.get(key, 4096.0)
                return x - x.detach() + (x.detach() * scale).round() / scale

            def fake_quantize_ft_act(self, x):
                steps = self.config.hidden_quantized_one
                return x - x.detach() + (x.detach() * steps + OFFSET).floor() / steps
    """,
    "model/modules/__init__.py": "",
    "model/modules/features.py": """
        import torch

        class InputFeature(torch.nn.Module):
            def __init__(self, width):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.randn(30, width) / 8)

        class Plain(InputFeature):
            def merged_weight(self):
                return self.weight

        class Factored(InputFeature):
            def __init__(self, width):
                super().__init__(width)
                self.virtual_weight = torch.nn.Parameter(torch.randn(10, width) / 8)

            def merged_weight(self):
                return self.weight + self.virtual_weight.tile(3, 1)

        def get_feature_cls(name):
            return [Plain, Factored]
    """,
    "model/modules/layers.py": """
        import torch

        def double_feature_transform(us, them, white_indices, black_indices, psqt_indices, weight, bias,
                                     max_ft_activation, l1_size, backend="auto"):
            views = white_indices, black_indices
            w, b = (bias + (weight[view.long()] * (view >= 0)[..., None]).sum(1) for view in views)
            x = torch.stack([us * w + them * b, us * b + them * w], 1).clamp(0, max_ft_activation)
            products = (x[..., : l1_size // 2] * x[..., l1_size // 2 : l1_size]).flatten(1)
            return products, *[side.gather(1, l1_size + psqt_indices[:, None]) for side in (w, b)]

        class ComposedFeatureTransformer(torch.nn.Module):
            NUM_INPUTS = 60

            def __init__(self, kinds, l1, psqt, quantization):
                super().__init__()
                self.l1_size, self.quantization = l1, quantization
                self.features = torch.nn.ModuleList(kind(l1 + psqt) for kind in kinds)
                self.bias = torch.nn.Parameter(torch.rand(l1 + psqt) / 2)

            def merged_weight_and_bias(self, rounds):
                step = self.quantization.fake_quantize_weights if rounds else lambda x, key: x
                joined = torch.vstack([feature.merged_weight() for feature in self.features])
                left, right = joined.tensor_split([self.l1_size], 1)
                bias = torch.cat([step(self.bias[: self.l1_size], "ft_bias"), torch.zeros_like(right[0])])
                return torch.hstack([step(left, "ft_weight"), step(right, "ft_psqt_weight")]), bias

            def forward(self, us, them, white, black, psqt, acts, rounds):
                settings, table = self.quantization, self.merged_weight_and_bias(rounds)
                top = settings.max_ft_activation
                l0, *psqts = double_feature_transform(us, them, white, black, psqt, *table, top, self.l1_size)
                l0 = settings.fake_quantize_ft_act(l0) if acts else l0
                return l0 * settings.l0_correction_factor, *psqts

        class StackedLinear(torch.nn.Module):
            def __init__(self, inputs, out_features, count):
                super().__init__()
                self.out_features, self.count = out_features, count
                self.linear = torch.nn.Linear(inputs, count * out_features)

            def forward(self, rows, buckets):
                return self.select_output(self.linear(rows), buckets)

            def select_output(self, every, buckets):
                return every.unflatten(1, (self.count, -1)).take_along_dim(buckets.view(-1, 1, 1), 1)[:, 0]
    """,
    "model/nnue.py": """
        import oracle, torch, torchmetrics
        from types import SimpleNamespace as Settings
        from .modules.features import get_feature_cls
        from .modules.layers import ComposedFeatureTransformer, StackedLinear
        from .quantize import QuantizationConfig, QuantizationManager

        def NNUELightningConfig(features=None):
            lambdas = Settings(jitter_lambda_batch=0.0, jitter_lambda_sample=0.0)
            rounding = dict(use_fake_act_quantization=False, use_fake_weight_quantization=False)
            loss = Settings(power=2.0, lambda_config=lambdas)
            return Settings(model_config=Settings(), loss_params=loss, **rounding)

        class NNUEModel(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.quantization = QuantizationManager(QuantizationConfig())
                self.input = ComposedFeatureTransformer(get_feature_cls(""), 32, 8, self.quantization)
                self.head = StackedLinear(32, 1, 8)

            def forward(self, us, them, white, black, pieces, acts, rounds):
                rows, white, black = self.input(us, them, white, black, pieces % 8, acts, rounds)
                return self.head(rows, pieces % 8) + white - black

            def clip_weights(self, include_input):
                self.head.linear.weight.data.clamp_(-0.1, 0.1)

        class LambdaController(torch.nn.Module):
            def forward(self, loss_params, step, max_steps, is_training, scores):
                return 1 - step / max_steps

        def calculate_sf_loss(scores, score, outcome, loss_params, actual_lambda):
            return (scores - actual_lambda * score - outcome).abs().pow(loss_params.power).mean()

        class NNUE(torch.nn.Module):
            def __init__(self, config, max_epoch, num_batches_per_epoch):
                super().__init__()
                self.config, self.max_steps = config, max_epoch * num_batches_per_epoch
                self.model, self.lambda_scheduler = NNUEModel(), LambdaController()
                self.loss_metrics = torch.nn.ModuleDict({"train_loss_epoch": torchmetrics.MeanMetric()})

            def on_train_epoch_start(self):
                self.loss_metrics["train_loss_epoch"].reset()

            def compute_loss(self, batch, step):
                scores = self.model(*batch[:4], batch[6], False, False)
                return self.compute_loss_with_scorenet(scores, batch, step)

            def compute_loss_with_scorenet(self, scores, batch, step):
                settings, scores = self.config.loss_params, scores * self.model.quantization.nnue2score
                share = self.lambda_scheduler(settings, step, self.max_steps, self.training, scores)
                return calculate_sf_loss(scores, batch[5], batch[4], settings, share)

        def make_batch():
            *positions, buckets = oracle.positions(48, 12, 60)
            return *positions, torch.rand(48, 1), torch.randn(48, 1), buckets
    """,
    "trainer/engine.py": """
        import torch

        class TerminateOnNaN:
            @staticmethod
            def _is_finite(value):
                return bool(value.isfinite())

        class SimpleTrainer:
            def __init__(self, model, optimizer, device, has_ddp):
                self.model, self.optimizer, self.device = model, optimizer, device
                self.global_step, self.gradient_clip_val, self.callbacks = 0, 1.5, []
                self.ddp = torch.nn.parallel.DistributedDataParallel(model.model) if has_ddp else None

            def _training_step(self, batch):
                if self.ddp is None:
                    loss = self.model.compute_loss(batch, self.global_step)
                else:
                    scores = self.ddp(*batch[:4], batch[6], False, False)
                    loss = self.model.compute_loss_with_scorenet(scores, batch, self.global_step)
                self.model.loss_metrics["train_loss_epoch"].update(loss.detach())
                return {"loss": loss, "train_loss": loss.detach()}

            def _train_epoch(self, train_loader):
                self.model.on_train_epoch_start()
                for batch in train_loader:
                    outputs = self._training_step(tuple(tensor.to(self.device) for tensor in batch))
                    self.optimizer.zero_grad()
                    outputs["loss"].backward()
                    if self.gradient_clip_val:
                        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.gradient_clip_val)
                    self.optimizer.step()
                    self.global_step += 1
                    assert TerminateOnNaN._is_finite(outputs["loss"])
                    for callback in self.callbacks:
                        callback(float(outputs["train_loss"]))
    """,
    "model/optimizer.py": inspect.getsource(update_rules)
    + textwrap.dedent("""
        class RangerLite(PlainRanger):
            def __init__(self, groups, lr, pnm_activate=True, normloss_active=False, **more):
                super().__init__(groups, lr, pnm_active=pnm_activate, **more)
    """),
    # It trains for two epochs, with a resume and new settings between them, and saves all that it can see.
    "train.py": """
        import contextlib, copy, os, pathlib, sys, torch, model
        from model.optimizer import RangerLite
        from trainer.engine import SimpleTrainer

        path, device, record, backend = sys.argv[1:]
        rank, graphs = int(os.environ["RANK"]), contextlib.ExitStack()
        if backend:
            own_gpu = torch.device("cuda:0") if backend == "nccl" else None
            torch.distributed.init_process_group(backend, device_id=own_gpu)
        if known := sys.modules.get("sparsesmith.trainers.known"):
            known.RECORD = pathlib.Path(record)
            if device == "cpu":
                graphs.enter_context(__import__("emulated_graphs").emulation())
        torch.manual_seed(rank)
        net = model.NNUE(model.NNUELightningConfig(), 2, 20).to(device)
        optimizer = RangerLite([{"params": [p]} for p in net.parameters()], 0.002, weight_decay=0.01)
        trainer, seen = SimpleTrainer(net, optimizer, device, bool(backend)), []
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)

        def look(loss):
            schedule.step()
            net.model.clip_weights(include_input=False)
            seen.append([loss, net.model.input.bias.grad.norm()])

        trainer.callbacks.append(look)
        for epoch in range(2):
            trainer._train_epoch([model.make_batch() for _ in range(8)])
            seen.append(net.loss_metrics["train_loss_epoch"].compute())
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
            net.model.input.bias.data = net.model.input.bias.data.clone()
            net.config.loss_params.power = 2.5
        states = net.state_dict(), optimizer.state_dict()["state"]
        torch.save([seen, states, torch.rand(1)], f"{path}{rank}")
        if backend:
            torch.distributed.destroy_process_group()
    """,
}


def write_small_trainer(scripts, old="", new=""):
    """`old` becomes `new`, as in a fork."""
    assert any(old in source for source in SOURCES.values())
    for name, source in SOURCES.items():
        scripts.write(name, source.replace(old, new) if old else source)
