#include "api/boundary.hpp"
#include "core/parallel.hpp"

namespace sparsesmith {
namespace {

Settings settings_from(const sparsesmith_runtime_options* given) {
  Settings settings;
  if (given == nullptr) return settings;
  const sparsesmith_runtime_options options = at_current_size(given);
  require(options.mode >= 0 && options.mode <= SPARSESMITH_MODE_OFF,
          "mode is {}, which is none of the SPARSESMITH_MODE_ values", options.mode);
  if (options.mode != SPARSESMITH_MODE_FROM_ENVIRONMENT) settings.mode = static_cast<Mode>(options.mode - 1);
  if (options.db_path != nullptr && *options.db_path != '\0') settings.name_caches(options.db_path);
  if (options.nvrtc_folders != nullptr) settings.prefer_nvrtc_in(options.nvrtc_folders);
  return settings;
}

}  // namespace
}  // namespace sparsesmith

using sparsesmith::guarded;
using sparsesmith::non_null;

const char* sparsesmith_version(void) {
  return SPARSESMITH_VERSION;
}

const char* sparsesmith_last_error(void) {
  return sparsesmith::last_error.c_str();
}

sparsesmith_status sparsesmith_runtime_create(const sparsesmith_runtime_options* options,
                                              sparsesmith_runtime** runtime) {
  return guarded([&] {
    non_null(runtime, "runtime") = nullptr;
    const sparsesmith::Settings settings = sparsesmith::settings_from(options);
    *runtime = new sparsesmith_runtime(settings, sparsesmith::real_platform(settings));
  });
}

void sparsesmith_runtime_destroy(sparsesmith_runtime* runtime) {
  const sparsesmith::ForkGuard guard;
  if (runtime == nullptr) return;
  sparsesmith_runtime_save_activity(runtime);
  runtime->log_unread_faults();
  delete runtime;
}

int32_t sparsesmith_runtime_mode(const sparsesmith_runtime* runtime) {
  return runtime == nullptr ? SPARSESMITH_MODE_OFF : static_cast<int32_t>(runtime->settings().mode) + 1;
}

int32_t sparsesmith_runtime_warns(const sparsesmith_runtime* runtime) {
  return runtime != nullptr && runtime->settings().log_level >= sparsesmith::LogLevel::warn ? 1 : 0;
}

sparsesmith_status sparsesmith_runtime_reload(sparsesmith_runtime* runtime) {
  return guarded([&] { non_null(runtime, "runtime").reload(); });
}

sparsesmith_status sparsesmith_runtime_refresh(sparsesmith_runtime* runtime, int32_t* changed) {
  return guarded([&] {
    std::int32_t& result = non_null(changed, "changed");
    result = non_null(runtime, "runtime").refresh() ? 1 : 0;
  });
}

void sparsesmith_limit_threads(int32_t threads) {
  sparsesmith::limit_threads(threads);
}

sparsesmith_status sparsesmith_check(sparsesmith_runtime* runtime, int32_t device) {
  return guarded([&] {
    if (auto* faults = non_null(runtime, "runtime").faults_on(device)) faults->check();
  });
}

sparsesmith_status sparsesmith_check_thread(sparsesmith_runtime* runtime, int32_t device) {
  return guarded([&] {
    if (auto* faults = non_null(runtime, "runtime").faults_on(device)) faults->check_own();
  });
}

sparsesmith_status sparsesmith_runtime_set_timing(sparsesmith_runtime* runtime, int32_t period) {
  return guarded([&] {
    sparsesmith::require(period >= 0, "period is {}; it must be 0 or more", period);
    non_null(runtime, "runtime").set_timing(period);
  });
}

sparsesmith_status sparsesmith_runtime_activity(sparsesmith_runtime* runtime, int64_t index,
                                                sparsesmith_activity* activity) {
  return guarded([&] {
    sparsesmith::require(index >= 0, "index is {}; it must be 0 or more", index);
    sparsesmith_activity filled{};
    filled.struct_size = sparsesmith::size_of(activity, "activity");
    if (const auto prepared = non_null(runtime, "runtime").activity(static_cast<std::size_t>(index))) {
      const sparsesmith::LiveTiming live = prepared->live_timing();
      const sparsesmith::Choice& choice = prepared->choice;
      filled = {filled.struct_size,
                prepared->texts.key,
                prepared->texts.config,
                prepared->place.ordinal,
                static_cast<int32_t>(choice.route),
                live.launches,
                live.samples,
                live.time_us,
                choice.winner ? choice.winner->timing.time_us : 0,
                live.time_us > 0 ? live.bytes / live.time_us / 1e3 : 0};
    }
    sparsesmith::give(activity, filled);
  });
}

sparsesmith_status sparsesmith_runtime_save_activity(sparsesmith_runtime* runtime) {
  return guarded([&] { non_null(runtime, "runtime").save_activity(); });
}
