#include "core/operation.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace sparsesmith {

Operation::Operation(Declaration declaration) : declared(std::move(declaration)) {
  for (const Option& option : declared.options) {
    if (option.kind == Option::Kind::count && !option.is_constant()) counts_.push_back(&option);
    if (option.offset >= sizeof(ProblemBase))
      std::fill_n(&option_mask_.at(option.offset - sizeof(ProblemBase)), option.bytes, 0xff);
  }
}

std::string Operation::describe(const Problem& problem, std::int64_t batch) const {
  std::string words = name();
  for (const Option& option : declared.options) {
    if (const std::string value = option.get(&problem); value != option.default_value)
      words += text(" {}={}", option.name, value);
  }
  return text("{} batch={}", words, batch);
}

OptionValues Operation::complete(const Request& request) const {
  OptionValues values = request.typed;
  for (const Option& option : declared.options) {
    if (!option.is_constant() && request.preset.contains(option.name))
      values.emplace(option.name, request.preset.at(option.name));
  }
  return values;
}

IndexRows Operation::generate_records(std::int64_t rows, std::uint64_t seed) const {
  IndexRows batch;
  Random random(seed);
  for (std::int64_t r = 0; r < rows; ++r) {
    std::vector<std::int32_t> row(declared.records ? declared.records->words() : 0);
    if (declared.records)
      generate_record(random, {reinterpret_cast<std::uint8_t*>(row.data()), declared.records->bytes});
    batch.add_row(row);
  }
  return batch;
}

Inputs Operation::batch_inputs(const Problem&, const IndexRows& batch, Workshop&) const {
  if (!declared.records) return {};
  const HostTensor all(declared.records->field, batch.rows(),
                       static_cast<std::int64_t>(declared.records->bytes), 1);
  for (std::int64_t r = 0; r < batch.rows(); ++r)
    std::ranges::copy(declared.records->at(batch, r), all.row<std::uint8_t>(r));
  return {.tensors = {all}};
}

std::optional<IndexRows> Operation::capture(Device& device, const Problem&, const Args& args,
                                            void* stream) const {
  if (!declared.records || args.rows == 0) return std::nullopt;
  constexpr std::size_t most_bytes = 16 << 20;
  const std::size_t bytes = declared.records->bytes;
  std::vector<std::uint8_t> all(std::min(static_cast<std::size_t>(args.rows), most_bytes / bytes) * bytes);
  device.download(all.data(), batch_in(args), std::ssize(all), stream);
  return declared.records->rows_of(all);
}

}  // namespace sparsesmith
