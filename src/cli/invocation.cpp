#include <algorithm>

#include "cli/commands.hpp"
#include "cli/problem_flags.hpp"
#include "core/error.hpp"
#include "core/registry.hpp"
#include "runtime/caches.hpp"

namespace sparsesmith::cli {

Access Invocation::write_access() const {
  require(!settings.leaves_cache_alone(),
          "SPARSESMITH_MODE is {}, which never writes the cache; unset it for this command",
          name_of(settings.mode));
  return Access::write;
}

Store Invocation::caches(Access access) const {
  if (access != Access::write && is_cache_flagged()) {
    if (const std::string absence = absence_of(settings.db_path); !absence.empty())
      log(LogLevel::warn, absence + ", so it gives no winners");
  }
  return open_caches(settings, access, [&](const std::string& complaint) { log(LogLevel::warn, complaint); });
}

Store Invocation::stored_results(bool variable_may_be_absent) const {
  const std::string absence = absence_of(settings.db_path);
  // Beside shared caches, the first is where this machine's own results would go, and need not exist yet.
  const bool has_shared = std::ranges::any_of(
      settings.shared_db_paths, [](const std::string& path) { return absence_of(path).empty(); });
  const bool must_exist = variable_may_be_absent ? is_cache_flagged() : settings.db_is_named;
  require(absence.empty() || has_shared || !must_exist,
          "{}. Check the name, or run `sparsesmith tune` to fill it", absence);
  Store store = caches(read_access());
  if (const std::int64_t rows = store.rows_from_later_release(); rows > 0)
    log(LogLevel::warn,
        text("{} row(s) are from a later release of sparsesmith; they are skipped, and kept", rows));
  return store;
}

std::vector<Workload> Invocation::named_workloads() const {
  return cli::named_workloads(options.problem, log, settings.feature_sets_folder);
}

Filter Invocation::filter() const {
  const std::string& op = options.problem.op;
  return {options.device == "all"                                                          ? ""
          : options.device.starts_with("cuda:") && parse_integer(options.device.substr(5)) ? "cuda"
                                                                                           : options.device,
          op.empty() ? nullptr : &operation_named(op), options.problem.presets, options.label};
}

}  // namespace sparsesmith::cli
