#include "kernels/common/planning.hpp"
#include "kernels/nnue/board_features/problem.hpp"

namespace sparsesmith {
namespace {

class WarpBoards : public FamilyOf<BoardProblem> {
 public:
  bool supports(const BoardTarget& target) const override { return is_gpu_pass(target, Direction::forward); }
  int priority(const BoardTarget&) const override { return 10; }
  Config guess(const BoardTarget&) const override { return Config("warp_boards").set("threads", 128); }
  Space space(const BoardTarget&) const override {
    return Space().numbers("threads", powers_of_two(64, 512));
  }

  Plan plan(const BoardTarget& target, const Config& config) const override {
    const BoardProblem& problem = target.problem;
    const int threads = config.number("threads");
    const auto written = static_cast<double>(problem.bucket * problem.slots() * 2) * sizeof(int);
    return {{{.kernel = make_kernel(problem, "warp_boards",
                                    "kernels/nnue/board_features/warp_boards/kernel.cuh", threads,
                                    {{"piece_tables", problem.piece_tables},
                                     {"attacks", problem.attacks},
                                     {"pairs", problem.pairs}}),
              .blocks = {.each = 1, .group = threads / 32},
              .traffic = {.memory = written, .registers = 64}}}};
  }
};

}  // namespace

DEFINE_FAMILY(WarpBoards, warp_boards)

}  // namespace sparsesmith
