// db export and db import.
#include "tuning/transfer.hpp"

#include <filesystem>

#include "cli/commands.hpp"
#include "core/error.hpp"
#include "report/table.hpp"
#include "runtime/caches.hpp"

namespace sparsesmith::cli {
namespace {

namespace fs = std::filesystem;

/// Writing over anything else could lose a run.
void require_replaceable(const std::string& path, const std::string& cache) {
  std::error_code ignored;
  require(fs::weakly_canonical(path, ignored) != fs::weakly_canonical(cache, ignored),
          "{} is the cache itself; name another file", path);
  if (!fs::exists(path, ignored) || (fs::is_regular_file(path, ignored) && fs::file_size(path, ignored) == 0))
    return;
  bool is_export = false;
  try {
    is_export = open_existing(path).is_export();
  } catch (const Error&) {
    is_export = false;
  }
  require(is_export, "{} exists and is not an export, so it was left as it is; name another file", path);
}

}  // namespace

int db_export_command(const Invocation& invocation) {
  const std::string& path = invocation.options.files.front();
  require_replaceable(path, invocation.settings.db_path);
  const Store store = invocation.stored_results(/*variable_may_be_absent=*/true);
  std::vector<Winner> winners = store.winners();
  const Filter filter = invocation.filter();
  std::erase_if(winners, [&](const Winner& winner) { return !filter.admits(winner.run); });
  if (winners.empty())
    fail(Failure::tuning, "{} has no {}winner to export; run `sparsesmith tune` first", store.path(),
         filter.empty() ? "" : "matching ");
  replace_file(path, [&](const std::string& temporary) { export_winners(store, winners, temporary); });
  print(text("{}: {} winners exported\n", path, winners.size()));
  return 0;
}

int db_import_command(const Invocation& invocation) {
  const Access access = invocation.write_access();
  const Store source = open_existing(invocation.options.files.front());
  Store store = open_first_cache(invocation.settings, access);
  const ImportSummary summary = import_winners(invocation.platform, store, source);
  if (source.rows_from_later_release() > 0)
    invocation.log(LogLevel::warn, text("left out: what a later release stored in {}; upgrade to import that",
                                        source.path()));
  for (const std::string& refusal : summary.refusals)
    invocation.log(LogLevel::warn, printable("left out: " + refusal));
  print(text("{}: {} problems added, {} replaced, {} kept as they were{}\n", store.path(), summary.added,
             summary.replaced, summary.kept,
             summary.refusals.empty() ? "" : text(", {} left out", summary.refusals.size())));
  return 0;
}

}  // namespace sparsesmith::cli
