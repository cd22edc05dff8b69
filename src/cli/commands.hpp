#pragma once

#include <string>
#include <vector>

#include "cli/options.hpp"
#include "cli/output.hpp"
#include "db/store.hpp"
#include "report/results.hpp"
#include "runtime/platform.hpp"
#include "runtime/settings.hpp"
#include "workload/workload.hpp"

namespace sparsesmith::cli {

struct Invocation {
  Options options;
  Settings settings;  ///< The environment's settings, with --db applied.
  Platform platform;
  Log log;
  double started_at;

  Access read_access() const { return settings.leaves_cache_alone() ? Access::frozen : Access::read; }
  /// Throws in the modes that promise to leave the file as it is.
  Access write_access() const;
  /// The first cache and the shared ones.
  Store caches(Access access) const;
  /// Opens the caches for a command that only shows what is stored. Throws if the file that the user named is
  /// absent or empty. SPARSESMITH_DB is often set before anything has been stored, which some commands may
  /// overlook.
  Store stored_results(bool variable_may_be_absent = false) const;
  /// Whether --db names the first cache.
  bool is_cache_flagged() const { return !options.db.empty() && !options.db.starts_with(':'); }
  /// The filter that the flags give to a command that picks among stored results.
  Filter filter() const;
  /// The workloads that the flags name.
  std::vector<Workload> named_workloads() const;
};

/// A command gives its exit status, or throws.
using Command = int(const Invocation&);

Command tune_command, bench_command, verify_command, report_command, devices_command, presets_command,
    doctor_command;
Command source_command, replay_command, record_command, db_list_command, db_check_command, db_prune_command;
Command compare_command, db_drop_command, db_export_command, db_import_command;

/// Parses the arguments and runs the command. Tests pass a platform of their own.
int run(const std::vector<std::string>& arguments,
        const std::function<Platform(const Settings&)>& make_platform);

}  // namespace sparsesmith::cli
