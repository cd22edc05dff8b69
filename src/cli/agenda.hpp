// What `tune` works on when no problem is named, and how it shares its time.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "workload/workload.hpp"

namespace sparsesmith::cli {

struct Task {
  Workload workload;   ///< The worker adds the sample that the cache keeps.
  double cost_us = 1;  ///< The time that trainers have spent in the problem, measured or else estimated.
  bool searches_again = false;
  std::string reason;  ///< Why a problem that has winners is on the agenda.
};

struct Agenda {
  std::vector<Task> tasks;       ///< The costliest come first.
  std::vector<Task> negligible;  ///< These cost too little to deserve any of a shared budget.
};

/// The misses that --missed names. Without it: all the device's misses and the problems whose winners are in
/// doubt, or with --force all that have winners; if there are none of those, Stockfish's net.
Agenda agenda_for(const Invocation& invocation, const Store& store, int ordinal, bool shares_budget);

/// Gives the first task's part of `left_s`. Each task gets `least_s` as far as the time goes, and the rest
/// follows their costs.
double share_of_first(std::span<const Task> tasks, double left_s, double least_s);

/// The misses that the user means by their numbers in `db list`, or by their keys. A number that no miss has
/// is an error. A key need not be a miss, since another process may just have tuned it.
std::vector<Miss> misses_named(const Store& store, const std::vector<std::string>& names);

}  // namespace sparsesmith::cli
