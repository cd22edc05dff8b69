// Lists the set bits of each mask. Only the tests have this operation. It has no floats and no backward pass,
// and its batch is records of its own.
#include <bit>

#include "core/error.hpp"
#include "tests/operations/set_bits/args.h"
#include "tests/operations/set_bits/problem.hpp"

namespace sparsesmith {
namespace {

constexpr int slots = 8 * mask_bytes;

class SetBits final : public OperationOf<SetBitsProblem> {
 public:
  SetBits()
      : OperationOf({.name = "set-bits",
                     .options = {Option::count("position_bytes", &SetBitsProblem::position_bytes, 2, 8)
                                     .with_help("The size of each of set-bits' positions")},
                     .args = ARGS_TYPE(SetBitsArgs, "tests/operations/set_bits/args.h"),
                     .records = RecordType{ARGS_FIELD(SetBitsArgs, masks), mask_bytes}}) {}

  void normalise(SetBitsProblem& problem) const override {
    require(std::has_single_bit(static_cast<unsigned>(problem.position_bytes)),
            "a position has 2, 4 or 8 bytes");
  }

  void generate_record(Random& random, std::span<std::uint8_t> mask) const override {
    for (std::uint8_t& byte : mask) byte = static_cast<std::uint8_t>(random.next());
    mask[0] |= 1;
  }

  void check_record(std::span<const std::uint8_t> mask) const override {
    require(std::ranges::max(mask) > 0, "the mask is empty");
  }

  Example example(const SetBitsProblem& problem, const IndexRows& batch, ExampleOptions) const override {
    const auto bytes = static_cast<int>(problem.position_bytes);
    HostTensor positions(ARGS_FIELD(SetBitsArgs, positions), batch.rows(), slots, bytes);
    HostTensor counts(ARGS_FIELD(SetBitsArgs, counts), batch.rows(), 1, 1);
    positions.strided = counts.strided = true;
    for (std::int64_t r = 0; r < batch.rows(); ++r) {
      std::uint64_t mask = 0;
      std::memcpy(&mask, declared.records.value().at(batch, r).data(), mask_bytes);
      *counts.row<char>(r) = static_cast<char>(std::popcount(mask));
      for (std::int64_t slot = 0; slot < slots; ++slot, mask &= mask - 1) {
        const std::int64_t position = mask == 0 ? -1 : std::countr_zero(mask);
        std::memcpy(positions.row<char>(0) + (r * slots + slot) * bytes, &position,
                    static_cast<std::size_t>(bytes));
      }
    }
    return {.outputs = {Expectation::exactly("positions", Direction::forward, positions),
                        Expectation::exactly("counts", Direction::forward, counts)}};
  }

  BytesMoved bytes_moved(const SetBitsProblem& problem, const BatchFacts& batch,
                         std::string_view) const override {
    const double bytes = batch.items * static_cast<double>(mask_bytes + slots * problem.position_bytes + 1);
    return {bytes, bytes, bytes};
  }

  ContractCases contract_cases() const override {
    return {.small = {{"set_bits_short_strided", "position_bytes=2", 9, 3},
                      {"set_bits_long", "position_bytes=8", 70}},
            .large = {{"set_bits_many", "position_bytes=4", 5000}}};
  }
};

}  // namespace

DEFINE_OPERATION(SetBits, set_bits)

}  // namespace sparsesmith
