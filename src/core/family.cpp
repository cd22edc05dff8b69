#include "core/family.hpp"

#include <algorithm>
#include <limits>

#include "core/error.hpp"

namespace sparsesmith {
namespace {

bool fits(const Plan& plan, const Target& target) {
  const std::int64_t rows = target.problem.most_rows();
  if (!is_within_workspace_limit(plan, target.problem, target.is_frugal)) return false;
  if (target.device.kind == DeviceKind::cpu) return true;
  return std::ranges::all_of(plan.steps, [&](const Step& step) {
    return step.kernel.threads <= 1024 &&
           step.kernel.threads * step.kernel.resident_blocks <= target.device.threads_per_processor &&
           step.shared_bytes <= target.device.shared_bytes_per_block &&
           step.blocks.at(rows) <= std::numeric_limits<std::int32_t>::max();
  });
}

}  // namespace

bool is_within_workspace_limit(const Plan& plan, const Problem& problem, bool is_frugal) {
  const auto holds_at = [&](std::int64_t rows) {
    std::int64_t bytes = plan.workspace_bytes(rows, true);
    for (const Region& region : plan.scratch) bytes -= region.is_staging ? region.bytes.at(rows) : 0;
    if (!is_frugal) bytes -= problem.op->extra_workspace(problem, rows);
    return bytes <= problem.op->workspace_limit(problem, rows);
  };
  return holds_at(problem.most_rows()) && holds_at(problem.most_rows() / 2 + problem.rows_per_item());
}

Catalog::Catalog(Target target, const std::vector<const Family*>& families)
    : target_(std::move(target)), families_(families) {
  for (const Family* family : families) {
    if (family->serves(*target_.problem.op) && family->supports(target_))
      entries_.push_back({family, family->space(target_)});
  }
  std::ranges::stable_sort(entries_, std::greater{},
                           [&](const Entry& entry) { return entry.family->priority(target_); });
}

const Catalog::Entry* Catalog::find(std::string_view family) const {
  const auto found =
      std::ranges::find(entries_, family, [](const Entry& entry) { return entry.family->name(); });
  return found == entries_.end() ? nullptr : &*found;
}

std::optional<Candidate> Catalog::admit(const Config& config) const {
  const Entry* entry = find(config.family());
  if (entry == nullptr || !entry->space.contains(config)) return std::nullopt;
  Plan plan = entry->family->plan(target_, config);
  if (!fits(plan, target_)) return std::nullopt;
  return Candidate{config, std::move(plan)};
}

std::optional<Candidate> Catalog::admit(std::string_view config) const {
  const std::optional<Config> parsed = Config::if_well_formed(config);
  return parsed ? admit(*parsed) : std::nullopt;
}

std::optional<Candidate> Catalog::admit_nearest(const Config& wish) const {
  const Entry* entry = find(wish.family());
  return entry == nullptr ? std::nullopt : admit(entry->space.nearest(wish));
}

std::vector<Candidate> Catalog::guesses() const {
  std::vector<Candidate> legal;
  for (const Entry& entry : entries_) {
    if (auto candidate = admit_nearest(entry.family->guess(target_))) legal.push_back(std::move(*candidate));
  }
  require(!legal.empty(), "no kernel can run {} on {}; use a smaller batch", target_.problem.key(),
          target_.device.name);
  return legal;
}

}  // namespace sparsesmith
