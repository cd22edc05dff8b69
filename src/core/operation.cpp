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

}  // namespace sparsesmith
