"""bucket-groups: a list of rows by bucket, which all the bucketed layers of a step share."""

from typing import NamedTuple

import torch
from torch import Tensor

from ... import _layouts, _native
from .._core import arguments
from .._core.launch import Launcher, bucket_of
from .._core.ops import Op, Size

_NATIVE = _native.Operation("bucket_groups", passes=("forward",))


class Inputs(NamedTuple):
    buckets: Tensor
    num_buckets: Size


class _Groups(Op[Inputs]):
    name, results = "bucket_groups", "Tensor"

    def check(self, given: Inputs) -> None:
        buckets, rows = given.buckets, given.buckets.shape[:1]
        arguments.require_shape(
            "buckets", buckets, arguments.INDICES, buckets.device, (buckets.numel(),), (*rows, 1)
        )

    def allocate(self, given: Inputs) -> Tensor:
        return given.buckets.new_empty(given.buckets.numel() + given.num_buckets + 2, dtype=torch.int32)

    def plan(self, given: Inputs) -> Launcher:
        buckets, rows = given.buckets, given.buckets.numel()
        template = _native.sized(_layouts.BucketGroupsArgs, rows=rows, bucket_count=given.num_buckets)
        template.index_type = _layouts.INT64 if buckets.dtype is torch.int64 else _layouts.INT32
        return Launcher(_NATIVE, _layouts.FORWARD, template, buckets, None, bucket_of(rows))

    def run(self, launcher: Launcher, given: Inputs) -> Tensor:
        groups, args, buckets = self.allocate(given), launcher.new_args(), given.buckets.contiguous()
        args.buckets, args.groups = buckets.data_ptr(), groups.data_ptr()
        launcher.launch(args, groups)
        return groups


_groups = _Groups(Inputs)


class BucketGroups(NamedTuple):
    """What `group_buckets` gives. `buckets` is a copy, so it always matches `groups`."""

    buckets: Tensor
    groups: Tensor


def groups_of(buckets: Tensor, num_buckets: int) -> Tensor:
    groups: Tensor = _groups(Inputs(buckets, num_buckets))
    return groups


def group_buckets(buckets: Tensor, num_buckets: int) -> BucketGroups:
    """Bucketed layers take the result in place of `buckets`, and then do not group their own rows."""
    arguments.require_tensors(buckets=buckets)
    arguments.require_positive("num_buckets", num_buckets)
    return BucketGroups(buckets.clone(), groups_of(buckets, num_buckets))
