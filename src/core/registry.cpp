#include "core/registry.hpp"

#include "core/error.hpp"

namespace sparsesmith {

const Sources& portable_sources() {
  constexpr std::string_view first = "core/args.h";
  static const std::string header =
      "#define SPARSESMITH_PORTABLE\n" + std::string(kernel_sources().files.at(first));
  static const Sources sources = [&] {
    Sources copy = kernel_sources();
    copy.files[first] = header;
    return copy;
  }();
  return sources;
}

std::vector<std::string> operation_names() {
  std::vector<std::string> names;
  for (const Operation* operation : all_operations()) names.push_back(operation->name());
  return names;
}

const Operation& operation_named(std::string_view name) {
  for (const Operation* operation : all_operations()) {
    if (operation->name() == name) return *operation;
  }
  fail(Failure::invalid_argument, "unknown operation '{}'; use one of: {}", excerpt(name),
       join(operation_names(), ", "));
}

}  // namespace sparsesmith
