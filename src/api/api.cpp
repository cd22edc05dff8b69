#include "api/boundary.hpp"
#include "kernels/common/slots.h"
#include "kernels/registry.hpp"

namespace sparsesmith {
namespace {

template <class Struct>
sparsesmith_status saved_bytes(const Struct* args, std::int64_t* bytes) {
  return guarded([&] {
    const Call call = make_call(args, Direction::forward, Purpose::size_query);
    non_null(bytes, "bytes") = operation_of(call.problem.op).saved_bytes(call.problem).at(call.args.rows);
  });
}

template <class Struct>
sparsesmith_status prepare(sparsesmith_runtime* runtime, const Struct* args, int direction,
                           int indices_are_ready, sparsesmith_choice* choice) {
  return guarded([&] {
    require(direction == SPARSESMITH_FORWARD || direction == SPARSESMITH_BACKWARD,
            "direction is {}; use SPARSESMITH_FORWARD or SPARSESMITH_BACKWARD", direction);
    const std::uint64_t size = size_of(choice, "choice");
    const Call call = make_call(args, static_cast<Direction>(direction), Purpose::prepare);
    const bool has_indices = call.args.data[slot::indices] != nullptr &&
                             (call.problem.views() == 1 || call.args.data[slot::second_indices] != nullptr);
    const PreparedPointer prepared =
        non_null(runtime, "runtime").prepare(call, indices_are_ready != 0 && has_indices);
    give(choice, choice_of(prepared->on(call.stream), size, prepared->workspace_bytes(call.args)));
  });
}

template <class Struct>
sparsesmith_status launch(sparsesmith_runtime* runtime, const Struct* args, Direction direction) {
  return guarded([&] {
    Call call = make_call(args, direction, Purpose::launch);
    non_null(runtime, "runtime").launch(call);
  });
}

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

using sparsesmith::Direction;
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
  if (runtime != nullptr) sparsesmith_runtime_save_activity(runtime);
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

// Every operation has the same four functions.
#define SPARSESMITH_DEFINE_OPERATION(name)                                                                  \
  sparsesmith_status sparsesmith_##name##_saved_bytes(const sparsesmith_##name##_args* args,                \
                                                      int64_t* bytes) {                                     \
    return sparsesmith::saved_bytes(args, bytes);                                                           \
  }                                                                                                         \
  sparsesmith_status sparsesmith_##name##_prepare(sparsesmith_runtime* runtime,                             \
                                                  const sparsesmith_##name##_args* args, int32_t direction, \
                                                  int32_t indices_are_ready, sparsesmith_choice* choice) {  \
    return sparsesmith::prepare(runtime, args, direction, indices_are_ready, choice);                       \
  }                                                                                                         \
  sparsesmith_status sparsesmith_##name##_forward(sparsesmith_runtime* runtime,                             \
                                                  const sparsesmith_##name##_args* args) {                  \
    return sparsesmith::launch(runtime, args, Direction::forward);                                          \
  }                                                                                                         \
  sparsesmith_status sparsesmith_##name##_backward(sparsesmith_runtime* runtime,                            \
                                                   const sparsesmith_##name##_args* args) {                 \
    return sparsesmith::launch(runtime, args, Direction::backward);                                         \
  }

SPARSESMITH_DEFINE_OPERATION(sparse_linear)
SPARSESMITH_DEFINE_OPERATION(double_transformer)
SPARSESMITH_DEFINE_OPERATION(composed_transformer)
SPARSESMITH_DEFINE_OPERATION(embedding)
SPARSESMITH_DEFINE_OPERATION(embedding_linear)
