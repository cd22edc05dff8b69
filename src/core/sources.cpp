#include "core/sources.hpp"

#include <set>

#include "core/error.hpp"

namespace sparsesmith {
namespace {

void append_expanded(const Sources& sources, std::string_view source, std::set<std::string>& seen,
                     std::string& whole) {
  constexpr std::string_view directive = "#include \"";
  for (const std::string& line : split(source, '\n')) {
    if (line == "#pragma once") continue;
    if (!line.starts_with(directive)) {
      whole.append(line).push_back('\n');
      continue;
    }
    const std::string path = line.substr(directive.size(), line.rfind('"') - directive.size());
    const auto file = sources.files.find(path);
    if (file == sources.files.end()) fail(Failure::compile, "the kernel header {} is not built in", path);
    if (seen.insert(path).second) append_expanded(sources, file->second, seen, whole);
  }
}

}  // namespace

std::string Sources::expand(std::string_view source) const {
  std::set<std::string> seen;
  std::string whole;
  append_expanded(*this, source, seen, whole);
  return whole;
}

std::string Sources::fingerprint(const Kernel& kernel) const {
  std::string covered = expand(kernel.source());
  for (const char* flag : kernel_flags) covered += flag;
  return digest(covered);
}

std::string Sources::fingerprint(const Plan& plan) const {
  std::string covered;
  for (const Step& step : plan.steps) {
    covered += text("{} {} {} {} {}\n", fingerprint(step.kernel), step.blocks.fixed, step.blocks.each,
                    step.blocks.group, step.shared_bytes);
    for (const Gemm& gemm : step.gemms) covered += gemm.text();
  }
  for (const auto& [field, number] : plan.numbers) covered += text("{}={}\n", field.name, number);
  return digest(covered);
}

}  // namespace sparsesmith
