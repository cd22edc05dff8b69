// From the flags that name a problem to workloads. Each operation's declaration says what its flags mean.
#pragma once

#include <vector>

#include "cli/options.hpp"
#include "runtime/log.hpp"
#include "workload/workload.hpp"

namespace sparsesmith::cli {

/// The options of all operations that have a flag, one for each flag.
std::vector<const Option*> flagged_options();

/// The heading under which --help lists an option's flag. It names the operations that take it, unless most
/// do.
std::string help_group_of(const Option& option);

/// The problems that the flags name; none if they name none.
std::vector<Workload> named_workloads(const ProblemOptions& options, const Log& log,
                                      const std::string& feature_sets_folder = {});

/// Throws unless the problem takes such indices.
void require_sample_fits(const IndexRows& rows, const Problem& problem);

}  // namespace sparsesmith::cli
