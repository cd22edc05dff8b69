#include "core/plan.hpp"

#include "core/text.hpp"

namespace sparsesmith {

std::string Kernel::includes() const {
  std::string code;
  for (const std::string& header : headers) code += text("#include \"{}\"\n", header);
  return code;
}

std::string Kernel::instantiation(const std::string& constants_name, const std::string& entry_name) const {
  std::string code = text("struct {} {{\n  using Args = sparsesmith::{};\n", constants_name, args);
  for (const auto& [constant, value] : constants)
    code += text("  static constexpr int {} = {};\n", constant, value);
  for (const auto& [pointer, member] : members)
    code += text("  static constexpr auto {} = &Args::{};\n", pointer, member);
  code += text("}};\n\nextern \"C\" __global__ void __launch_bounds__({}, {})\n", threads, resident_blocks);
  code += text("{}(const __grid_constant__ sparsesmith::{} args) {{\n", entry_name, args);
  const std::string second = policy.empty() ? "" : text(", sparsesmith::{}<{}>", policy, constants_name);
  return code + text("  sparsesmith::{}<{}{}>(args);\n}}\n", name, constants_name, second);
}

Region& Plan::reserve(Field<Scratch> field, Extent bytes) {
  auto found = std::ranges::lower_bound(scratch, field.offset, {},
                                        [](const Region& region) { return region.field.offset; });
  if (found == scratch.end() || found->field != field) found = scratch.insert(found, {field});
  found->bytes = bytes;
  return *found;
}

bool Plan::waits() const {
  return std::ranges::any_of(steps, [](const Step& step) { return step.count.has_value(); });
}

std::int64_t Plan::workspace_bytes(std::int64_t rows, bool has_saved) const {
  std::int64_t bytes = has_saved ? 0 : round_up(borrowed_state.at(rows), region_alignment);
  for (const Region& region : scratch) bytes += round_up(region.bytes.at(rows), region_alignment);
  return bytes;
}

void Plan::bind(Args& args, void* workspace, std::int64_t gap) const {
  for (const auto& [field, number] : numbers) field.in(args) = number;
  auto* next = static_cast<char*>(workspace);
  for (const Region& region : scratch) {
    region.field.in(args).data = next += gap;
    next += round_up(region.bytes.at(args.rows), region_alignment);
  }
  if (args.saved.data == nullptr && borrowed_state.at(args.rows) > 0) args.saved.data = next + gap;
}

}  // namespace sparsesmith
