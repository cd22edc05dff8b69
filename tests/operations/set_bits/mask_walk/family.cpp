#include "kernels/common/planning.hpp"
#include "tests/operations/set_bits/args.h"
#include "tests/operations/set_bits/problem.hpp"

namespace sparsesmith {
namespace {

using SetBitsTarget = TargetOf<SetBitsProblem>;

/// Its one step has both a kernel and a host function, so it serves the GPU and the CPU.
class MaskWalk : public FamilyOf<SetBitsProblem> {
 public:
  bool supports(const SetBitsTarget&) const override { return true; }
  int priority(const SetBitsTarget&) const override { return 10; }
  Config guess(const SetBitsTarget&) const override { return Config("mask_walk").set("rows", 64); }
  Space space(const SetBitsTarget&) const override { return Space().numbers("rows", {32, 64, 128}); }

  Plan plan(const SetBitsTarget& target, const Config& config) const override {
    const std::int64_t rows = config.number("rows"), bytes = target.problem.position_bytes;
    const int threads = target.device.kind == DeviceKind::cpu ? 1 : config.number("rows");
    return {
        {{.kernel = make_kernel(target.problem, "mask_walk", "tests/operations/set_bits/mask_walk/kernel.cuh",
                                threads, {{"position_bytes", bytes}}),
          .blocks = {.each = 1, .group = rows},
          .host = [=](const Args& args, std::int64_t block) {
            for (std::int64_t row = block * rows; row < std::min<std::int64_t>(args.rows, (block + 1) * rows);
                 ++row)
              list_set_bits(args_as<SetBitsArgs>(args), static_cast<unsigned>(row), bytes);
          }}}};
  }
};

}  // namespace

DEFINE_FAMILY(MaskWalk, mask_walk)

}  // namespace sparsesmith
