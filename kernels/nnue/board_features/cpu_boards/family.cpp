// A task takes a run of boards, and makes both views' rows in one walk over each.
#include "kernels/common/host_fault.h"
#include "kernels/common/planning.hpp"
#include "kernels/nnue/board_features/host_rows.h"
#include "kernels/nnue/board_features/problem.hpp"

namespace sparsesmith {
namespace {

using namespace chess;

constexpr std::int64_t task_boards = 256;

void make_rows(const BoardProblem& problem, const BoardArgs& args, unsigned number) {
  const Board& board = elements<const Board>(args.boards)[number];
  HostRows rows;
  if (board.is_sound()) {
    rows.fill(args, problem.piece_tables, board);
  } else {
    report_on_host(args, unsound_board_fault, number, 0);
  }
  const bool white_fits = rows.write(0, args.white.row(number), problem.slots());
  if (!rows.write(1, args.black.row(number), problem.slots()) || !white_fits)
    report_on_host(args, full_row_fault, number, problem.slots());
}

class CpuBoards : public FamilyOf<BoardProblem> {
 public:
  bool supports(const BoardTarget& target) const override { return target.device.kind == DeviceKind::cpu; }
  int priority(const BoardTarget&) const override { return 10; }

  Config guess(const BoardTarget& target) const override {
    return Config("cpu_boards")
        .set("threads", static_cast<int>(std::min<std::int64_t>(target.problem.bucket >> 10, 1024)));
  }

  Space space(const BoardTarget& target) const override {
    return Space().numbers("threads", host_thread_counts(target.device));
  }

  Plan plan(const BoardTarget& target, const Config& config) const override {
    return {{{.kernel = make_kernel(target.problem, "cpu_boards", "kernels/nnue/board_features/host_rows.h",
                                    config.number("threads")),
              .blocks = {.each = 1, .group = task_boards},
              .host = [problem = target.problem](const Args& args, std::int64_t task) {
                const std::int64_t end = std::min<std::int64_t>(args.rows, (task + 1) * task_boards);
                for (std::int64_t number = task * task_boards; number < end; ++number)
                  make_rows(problem, args_as<BoardArgs>(args), static_cast<unsigned>(number));
              }}}};
  }
};

}  // namespace

DEFINE_FAMILY(CpuBoards, cpu_boards)

}  // namespace sparsesmith
