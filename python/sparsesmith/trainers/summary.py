"""What the drop-in tells the user of the kernels that ran, or did not."""

from .. import _native

BY_HAND = (
    "By hand, `from sparsesmith.torch import DoubleFeatureTransformer as DoubleFeatureTransformerSlice` "
    "replaces a fork's layer, and `from sparsesmith.torch import SparseLinear` an nn.Linear on sparse batches"
)
_ROUTES = {
    "winner": "tuned",
    "nearest-batch": "tuned for another batch size",
    "older-source": "tuned for older kernels",
    "default": "default kernels",
}


def why_nothing_ran(has_layer: bool) -> str:
    if has_layer:
        return f"the sparse layers that were recognised were not called, or stayed the trainer's. {BY_HAND}"
    return f"no sparse layer was recognised, so nothing was patched. {BY_HAND}"


def what_ran(choices: list[_native.Choice], mode: str | None) -> str:
    routes: dict[str, dict[str, None]] = {}
    untuned = set()
    for choice in choices:
        operation = choice.problem.split()[0].removeprefix("op=")
        routes.setdefault(f"{operation} on {choice.device}", {})[_ROUTES[choice.route]] = None
        if choice.route != "winner":
            untuned.add((choice.device, choice.problem.replace("direction=backward", "direction=forward")))
    ran = ", ".join(f"{what} ({' and '.join(ways)})" for what, ways in routes.items())
    problems = f"{len(untuned)} problem{'s' * (len(untuned) != 1)}"
    if not untuned:
        return f"ran {ran}; `sparsesmith tune` has nothing to do"
    if mode == "frozen":
        return f"ran {ran}; mode frozen notes no miss, so `sparsesmith tune` does not know of {problems}"
    return f"ran {ran}; `sparsesmith tune` has {problems} to tune"
