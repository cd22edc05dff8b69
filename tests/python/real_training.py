"""Trains a small net with the nnue-pytorch in the current folder, in its own loop, on seeded batches.

python real_training.py RESULT DEVICE [emulated] [compile=BACKEND] [ddp=BACKEND]
"""

import os
import sys

import torch

sys.path.insert(0, os.getcwd())
EPOCHS, STEPS, POSITIONS = 3, 14, 64


def batches(model, has_values, device, seed):
    generator = torch.Generator().manual_seed(seed)

    def draw(high, *shape):
        return torch.randint(high, shape, generator=generator)

    # A few hundred rows, from both tables, are used often enough to be learned.
    rows, worth = draw(model.input.NUM_INPUTS, 300), draw(200, 300) - 100.0
    for _ in range(STEPS):
        us, pieces, chosen = (
            draw(2, POSITIONS, 1).float(),
            2 + draw(31, POSITIONS),
            draw(300, 2, POSITIONS, 32),
        )
        is_present = torch.arange(32) < pieces[:, None]
        white, black = rows[chosen].masked_fill(~is_present, -1).int()
        score = ((worth[chosen[0]] - worth[chosen[1]]) * is_present).sum(1, keepdim=True) * (2 * us - 1)
        outcome, values, buckets = (score.sign() + 1) / 2, is_present.float(), (pieces - 1) // 4
        batch = (us, 1 - us, white, black, outcome, score, pieces)
        if has_values:
            batch = (us, 1 - us, white, values, black, values, outcome, score, buckets, buckets)
        yield tuple(tensor.to(device, copy=True) for tensor in batch)


def fit_with_lightning(package, net, data, options, device, note):
    import lightning

    class Recorder(lightning.Callback):
        def on_train_batch_end(self, trainer, net, outputs, *_):
            note(outputs["loss"])

        def on_validation_end(self, trainer, net):
            note(trainer.callback_metrics["val_loss_epoch"])

        def on_train_end(self, trainer, net):
            note(trainer.callback_metrics["train_loss_epoch"])

    quiet = dict.fromkeys(
        ["logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary"], False
    )
    trainer = lightning.Trainer(
        max_epochs=EPOCHS,
        accelerator=device,
        devices=1,
        strategy="ddp" if "ddp" in options else "auto",
        use_distributed_sampler=False,
        callbacks=[package.WeightClippingCallback(), Recorder()],
        num_sanity_val_steps=0,
        **quiet,
    )
    loaders = [torch.utils.data.DataLoader(part, batch_size=None) for part in (data, data[:2])]
    trainer.fit(torch.compile(net, backend=options["compile"]) if "compile" in options else net, *loaders)


def fit(net, data, options, device, note):
    from trainer import callbacks, engine

    class Recorder:
        def on_train_batch_end(self, trainer, *_):
            note(trainer.callback_metrics["train_loss"])

        def on_validation_end(self, trainer):
            note(trainer.callback_metrics["val_loss_epoch"])
            note(trainer.callback_metrics["train_loss_epoch"])

    if "compile" in options:
        net.model = torch.compile(net.model, backend=options["compile"])
    if "ddp" in options:
        torch.distributed.init_process_group(options["ddp"])
    (optimizer,), schedulers = net.configure_optimizers()
    every = [callbacks.WeightClipper(), callbacks.TerminateOnNaN(), Recorder()]
    # With a world size of 2 the trainer wraps its net in DDP, however many ranks there are.
    ranks = int(os.environ.get("RANK", 0)), 1 + ("ddp" in options), 0
    engine.SimpleTrainer(
        net, optimizer, schedulers, EPOCHS, 1, 0.05, 99, None, every, None, device, *ranks
    ).fit(data, data[:2])


def main(result, device, *words):
    options, rank = dict(word.partition("=")[::2] for word in words), int(os.environ.get("RANK", 0))
    if "emulated" in options:
        import emulated_graphs

        (emulation := emulated_graphs.emulation()).__enter__()
    import model as package

    from sparsesmith.torch._core import kept_gradients

    kept_gradients.LEAST_BYTES = 0  # The tables are small, and must be treated as a real net's are.

    config = package.NNUELightningConfig(features="Full_Threats+HalfKAv2_hm^")
    config.model_config.L1 = 128 if device == "cuda" else 16
    config.optimizer_config.lr, config.optimizer_config.one_cycle_steps = 0.004, EPOCHS * STEPS
    config.optimizer_config.factorized_weight_decay = 0.001
    lambdas = getattr(config.loss_params, "lambda_config", config.loss_params)
    lambdas.start_lambda, lambdas.end_lambda, lambdas.jitter_lambda_batch = (
        1.0,
        0.75,
        0.01 * ("compile" not in options),
    )
    torch.manual_seed(0)
    net, losses = package.NNUE(config, max_epoch=EPOCHS, num_batches_per_epoch=STEPS), []
    net.model.input.bias.data[: config.model_config.L1] += 0.25
    has_lightning = not os.path.exists("trainer/engine.py")
    data = list(batches(net.model, has_lightning, device, rank))
    if has_lightning:
        fit_with_lightning(package, net, data, options, device, lambda loss: losses.append(float(loss)))
    else:
        fit(net, data, options, device, lambda loss: losses.append(float(loss)))
    torch.save(torch.tensor(losses), f"{result}{rank}")
    if "emulated" in options:
        emulation.__exit__(None, None, None)


if __name__ == "__main__":
    main(*sys.argv[1:])
