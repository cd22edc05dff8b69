// What every family owes, whatever its algorithm. A family is tested by being in the registry.
#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <vector>

#include "core/family.hpp"
#include "core/index_rows.hpp"

namespace sparsesmith {

struct ContractCase {
  std::string name;
  Problem problem;  ///< Settled, facing forward.
  std::int64_t batch;
  int row_gap = 0;
  bool all_padding = false;
  bool awkward = false;

  IndexRows indices() const;
  friend void PrintTo(const ContractCase& c, std::ostream* out) { *out << c.name; }
};

/// Awkward shapes. `tiny` ones are small enough to emulate.
std::vector<ContractCase> contract_cases(bool tiny);

inline std::string case_name(const testing::TestParamInfo<ContractCase>& info) {
  return info.param.name;
}

/// Each family's guess, and up to `more` of its configs, seeded and spread over its parameters' values.
std::vector<Candidate> spread_of_candidates(const Catalog& catalog, std::size_t more);

/// Checks such a spread in each direction: against float64, accumulating where the operation can, with
/// nothing saved, with no rows, and with bad indices. A deterministic problem must give the same bits
/// `repeats` times.
void check_contract(Device& device, const ContractCase& contract, std::size_t more, int repeats);

}  // namespace sparsesmith
