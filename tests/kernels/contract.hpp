// What every family owes, whatever its algorithm. A family is tested by being in the registry.
#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <vector>

#include "core/family.hpp"
#include "core/index_rows.hpp"

namespace sparsesmith {

/// One of an operation's contract cases, with its problem.
struct ContractShape : ContractCase {
  Problem problem;  ///< It is validated, and faces forward.

  IndexRows indices() const;
  friend void PrintTo(const ContractShape& c, std::ostream* out) { *out << c.name; }
};

/// The cases of every operation: the small ones, or all.
std::vector<ContractShape> contract_cases(bool only_small);

inline std::string case_name(const testing::TestParamInfo<ContractShape>& info) {
  return info.param.name;
}

/// Each family's guess, and up to `more` of its configs, seeded and spread over its parameters' values.
std::vector<Candidate> spread_of_candidates(const Catalog& catalog, std::size_t more);

/// Checks such a spread in each direction: against float64, accumulating where the operation can, with
/// nothing saved, with no rows, and with bad indices. A deterministic problem must give the same bits
/// `repeats` times.
void check_contract(Device& device, const ContractShape& contract, std::size_t more, int repeats);

/// Checks that plain kernels on the device make the same inputs and the same reference as the host does.
void check_example_on_device(Device& device, const ContractShape& contract);

}  // namespace sparsesmith
