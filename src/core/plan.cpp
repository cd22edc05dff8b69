#include "core/plan.hpp"

#include "core/text.hpp"

namespace sparsesmith {

std::string Kernel::includes() const {
  std::string code;
  for (const std::string& header : headers) code += text("#include \"{}\"\n", header);
  return code;
}

std::string Kernel::instantiation(const std::string& constants_name, const std::string& entry_name) const {
  std::string code = text("struct {} {{\n", constants_name);
  for (const auto& [constant, value] : constants)
    code += text("  static constexpr int {} = {};\n", constant, value);
  code += text("}};\n\nextern \"C\" __global__ void __launch_bounds__({}, {})\n", threads, resident_blocks);
  code += text("{}(const __grid_constant__ sparsesmith::Args args) {{\n", entry_name);
  const std::string adapter = end.empty() ? "" : text(", sparsesmith::{}<{}>", end, constants_name);
  return code + text("  sparsesmith::{}<{}{}>(args);\n}}\n", name, constants_name, adapter);
}

void Plan::reserve(int region, Extent bytes) {
  scratch.resize(std::max(scratch.size(), static_cast<std::size_t>(region) + 1));
  scratch[static_cast<std::size_t>(region)] = bytes;
}

void Plan::reserve_staging(int region, Extent bytes) {
  reserve(region, bytes);
  if (std::ranges::count(staging, region) == 0) staging.push_back(region);
}

bool Plan::waits() const {
  return std::ranges::any_of(steps, [](const Step& step) { return step.count.has_value(); });
}

std::int64_t Plan::workspace_bytes(std::int64_t rows, bool has_saved) const {
  std::int64_t bytes = has_saved ? 0 : round_up(borrowed_state.at(rows), region_alignment);
  for (const Extent& region : scratch) bytes += round_up(region.at(rows), region_alignment);
  return bytes;
}

void Plan::bind(Args& args, void* workspace, std::int64_t gap) const {
  auto* next = static_cast<char*>(workspace);
  for (std::size_t region = 0; region < scratch.size(); ++region) {
    args.scratch[region] = next += gap;
    next += round_up(scratch[region].at(args.rows), region_alignment);
  }
  if (args.data[saved_slot] == nullptr && borrowed_state.at(args.rows) > 0)
    args.data[saved_slot] = next + gap;
}

}  // namespace sparsesmith
