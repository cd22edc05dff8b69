#include "cli/agenda.hpp"

#include <gmock/gmock.h>

namespace sparsesmith::cli {
namespace {

/// Each task takes all of its share.
std::vector<double> shares_of(const std::vector<double>& costs, double left_s) {
  std::vector<Task> tasks(costs.size());
  for (std::size_t i = 0; i < costs.size(); ++i) tasks[i].cost_us = costs[i];
  std::vector<double> shares;
  for (std::span<const Task> left = tasks; !left.empty(); left = left.subspan(1))
    left_s -= shares.emplace_back(share_of_first(left, left_s, 2));
  return shares;
}

TEST(Agenda, EachTaskGetsTheLeastAndTheRestFollowsTheCosts) {
  EXPECT_THAT(shares_of({6, 3, 1}, 56), testing::ElementsAre(32, 17, 7));
}

TEST(Agenda, TooManyTasksShareEvenlyDownToHalfTheLeast) {
  EXPECT_THAT(shares_of({9, 3, 2, 1}, 6), testing::Each(1.5));
  EXPECT_THAT(shares_of({9, 3, 2, 1}, 2), testing::Each(1));
}

}  // namespace
}  // namespace sparsesmith::cli
