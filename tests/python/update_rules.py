"""Ranger in plain PyTorch, from its definition. It has the attributes and state of RangerLite."""

import math

import torch


class PlainRanger(torch.optim.Optimizer):
    normloss_active = use_legacy_scoping_bug = False
    eps, param_size = 1e-7, 0

    def __init__(self, params, lr, weight_decay=0.0, pnm_active=True, pnm_momentum=1.0, lookahead_steps=5):
        settings = dict(
            lr=lr, weight_decay=weight_decay, betas=(0.9, 0.999), eps=1e-7, pnm_momentum=pnm_momentum
        )
        super().__init__(params, settings)
        self.pnm_active, self.lookahead_active = pnm_active, lookahead_steps > 0
        self.lookahead_mergetime, self.lookahead_alpha, self.lookahead_step = lookahead_steps, 0.5, 0

    @torch.no_grad()
    def step(self):
        trained = [
            (p, self.state[p], g) for g in self.param_groups for p in g["params"] if p.grad is not None
        ]
        corrected = []
        for p, state, group in trained:
            if not state:
                names = ["grad_ma", "variance_ma", *["neg_grad_ma"] * self.pnm_active]
                state.update({name: torch.zeros_like(p) for name in names}, step=0)
                state.update({"lookahead_params": p.clone()} if self.lookahead_active else {})
            state["step"] += 1
            state["variance_ma"].lerp_(p.grad.square(), 1 - group["betas"][1])
            corrected.append(state["variance_ma"] / (1 - group["betas"][1] ** state["step"]))
        root = torch.cat([v.flatten() for v in corrected]).mean().sqrt().clamp(min=1e-7)
        self.lookahead_step = (self.lookahead_step + 1) % max(1, self.lookahead_mergetime)
        for (p, state, group), variance in zip(trained, corrected, strict=True):
            p.mul_(1 - group["weight_decay"] * group["lr"] / root)
            p.sub_(group["lr"] * self.direction(p.grad, state, group) / (variance.sqrt() + group["eps"]))
            if self.lookahead_active and self.lookahead_step == 0:
                p.copy_(state["lookahead_params"].lerp_(p, self.lookahead_alpha))

    def direction(self, gradient, state, group):
        b1, t, k = group["betas"][0], state["step"], group["pnm_momentum"]
        if not self.pnm_active:
            return state["grad_ma"].lerp_(gradient, 1 - b1) / (1 - b1**t)
        own, other = [state["grad_ma"], state["neg_grad_ma"]][:: 1 if t % 2 else -1]
        own.lerp_(gradient, 1 - b1**2)
        return ((1 + k) * own - k * other) / math.hypot(1 + k, k) / (1 - b1 ** (2 * math.ceil(t / 2)))
