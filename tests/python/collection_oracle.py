"""Collections in plain float64 PyTorch, and batches for them."""

import itertools

import torch
from torch.nn import functional

OPTIMIZERS = ["sgd", "adagrad", "rowwise_adagrad", "adam"]


def batch_for(rows_of_features, samples, device, longest=4):
    """Ragged bags with hot rows, repeats and both ends of each table."""
    lengths = torch.randint(longest + 1, (len(rows_of_features), samples))
    parts = []
    for rows, count in zip(rows_of_features, lengths.sum(1).tolist(), strict=True):
        parts.append((torch.rand(count) ** 4 * (rows + 1)).long().clamp(max=rows - 1))
    return torch.cat(parts).to(device), functional.pad(lengths.flatten().cumsum(0), (1, 0)).to(device)


class Oracle:
    """`mode` is None for single rows. `tables` has the table of each feature."""

    def __init__(
        self, weights, mode, optimizer=None, tables=None, betas=(0.9, 0.999), eps=1e-8, weight_decay=0
    ):
        self.weights = [weight.detach().double().cpu().requires_grad_() for weight in weights]
        self.moments, self.variances = ([torch.zeros_like(w) for w in self.weights] for _ in range(2))
        self.mode, self.optimizer, self.tables = mode, optimizer, tables or range(len(weights))
        self.betas, self.eps, self.weight_decay = betas, eps, weight_decay
        self.steps = [0] * len(weights)
        self.touched = [torch.zeros(len(weight), 1, dtype=torch.bool) for weight in self.weights]

    def __call__(self, indices, offsets, values=None):
        indices, offsets, outputs = indices.cpu().long(), offsets.cpu().long(), []
        samples = (len(offsets) - 1) // len(self.tables)
        for feature, table in enumerate(self.tables):
            own = offsets[feature * samples : (feature + 1) * samples + 1]
            rows = self.weights[table][indices[own[0] : own[-1]]]
            self.touched[table][indices[own[0] : own[-1]]] = True
            if values is not None:
                rows = rows * values[own[0] : own[-1], None].cpu()
            if self.mode is not None:
                bags = torch.arange(samples).repeat_interleave(own.diff())
                rows = rows.new_zeros(samples, rows.shape[1]).index_add(0, bags, rows)
                rows = rows / own.diff().clamp(min=1)[:, None] if self.mode == "mean" else rows
            outputs.append(rows)
        return torch.cat(outputs, 0 if self.mode is None else 1)

    @torch.no_grad()
    def step(self, lr):
        """Moves the rows that have been looked up since the last step, in the tables that have a gradient."""
        beta1, beta2 = self.betas
        for number, weight in enumerate(self.weights):
            moment, variance, touched = self.moments[number], self.variances[number], self.touched[number]
            move, weight.grad, self.touched[number] = weight.grad, None, torch.zeros_like(touched)
            if move is None:
                continue
            self.steps[number] = steps = self.steps[number] + 1
            if self.optimizer == "adam":
                moment.copy_(torch.where(touched, moment.lerp(move, 1 - beta1), moment))
                variance.copy_(torch.where(touched, variance.lerp(move**2, 1 - beta2), variance))
                move = moment / (1 - beta1**steps) / ((variance / (1 - beta2**steps)).sqrt() + self.eps)
            elif self.optimizer != "sgd":
                variance += move**2 if self.optimizer == "adagrad" else (move**2).mean(1, keepdim=True)
                move = move / (variance.sqrt() + self.eps)
            weight -= touched * lr * (move + self.weight_decay * weight)


def assert_near(ours, expected, tolerance=2e-5):
    for mine, theirs in itertools.zip_longest(ours, expected):
        torch.testing.assert_close(
            mine.detach().cpu().double(), theirs.detach().cpu().double(), atol=tolerance, rtol=tolerance
        )


def train(tables, batches):
    """The loss is linear, and its slopes follow from the output's shape."""
    for batch in batches:
        out = tables(*batch)
        out.backward(slopes_like(out))


def slopes_like(out):
    return (torch.arange(out.numel(), device=out.device) % 13 - 5).reshape(out.shape).to(out.dtype) / 8
