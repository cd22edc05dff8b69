"""Runs PyTorch's own optimizer tests on sst.optim, with the settings that it has.

python scripts/check_optimizers.py PYTORCH_CHECKOUT [pytest's flags]

The checkout must be of the installed PyTorch's version, whose tests need `expecttest`.
"""

import inspect
import sys
from pathlib import Path
from typing import Any

import pytest
import torch
from torch.testing._internal import common_optimizers

import sparsesmith.torch as sst


def info_for(kind: Any, model: Any) -> Any:
    """It takes the inputs and schedulers of PyTorch's optimizer `model`, as far as `kind` has their
    settings."""
    theirs = next(info for info in common_optimizers.optim_db if info.optim_cls is model)
    names = inspect.signature(kind).parameters.keys()

    def inputs(device: Any, dtype: Any = None) -> list[Any]:
        return [given for given in theirs.optim_inputs_func(device=device) if given.kwargs.keys() <= names]

    describe: Any = common_optimizers.OptimizerInfo
    return describe(
        kind,
        optim_inputs_func=inputs,
        scheduler_inputs=theirs.scheduler_inputs,
        supported_impls=(),
        not_og_supported_flags=(),
        supports_sparse=theirs.supports_sparse,
        metadata_for_sparse=theirs.metadata_for_sparse,
        supports_complex=False,
    )


def main() -> int:
    tests = Path(sys.argv[1]).resolve() / "test"
    sys.path.insert(0, str(tests))
    common_optimizers.optim_db[:] = [
        info_for(sst.optim.SGD, torch.optim.SGD),
        info_for(sst.optim.AdamW, torch.optim.AdamW),
        info_for(sst.optim.Ranger, torch.optim.AdamW),
    ]
    flags = ["-q", "--noconftest", "-p", "no:cacheprovider", "-k", "TestOptimRenewed", *sys.argv[2:]]
    return int(pytest.main([str(tests / "test_optim.py"), *flags]))


if __name__ == "__main__":
    sys.exit(main())
