#include "tuning/worker.hpp"

#include <malloc.h>

#include <climits>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/error.hpp"
#include "runtime/caches.hpp"
#include "tuning/tuning_lock.hpp"

namespace sparsesmith {
namespace {

using Json = nlohmann::json;

class Reporter final : public TuningObserver {
 public:
  explicit Reporter(std::FILE* events) : events_(events) {}

  void send(const Json& event) {
    const std::string line = event.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
    const std::scoped_lock lock(mutex_);
    std::fputs(line.c_str(), events_);
    std::fflush(events_);
  }

  void begin(Activity activity, const Subject& subject) override {
    send_activity("begin", activity, subject);
  }
  void end(Activity activity, const Subject& subject) override { send_activity("end", activity, subject); }
  void on_note(const std::string& note) override { send({{"event", "note"}, {"text", note}}); }

  /// It reports success and ends the process, without waiting for compiles or freeing the device's memory.
  [[noreturn]] void leave(bool searched) {
    send({{"event", "done"}, {"searched", searched}, {"compiler", compiler}, {"bucket", bucket}});
    std::_Exit(0);
  }

  void on_stored() override { leave(/*searched=*/true); }

  void on_run(const Run& run) override {
    send({{"event", "run"}, {"id", run.id}, {"problem", run.problem.key()}});
  }

  void on_trial(Direction direction, const Trial& trial) override {
    send({{"event", "trial"},
          {"direction", direction},
          {"config", trial.config},
          {"verdict", trial.verdict},
          {"time_us", trial.timing.time_us},
          {"log", trial.log}});
  }

  std::string compiler;
  std::int64_t bucket = 0;

 private:
  void send_activity(const char* event, Activity activity, const Subject& subject) {
    send({{"event", event},
          {"activity", activity},
          {"direction", subject.direction},
          {"config", subject.config}});
  }

  std::FILE* events_;
  std::mutex mutex_;
};

void wait_for_turn(const TuningLock& lock, const TuningRequest& request, Reporter& reporter) {
  if (lock.try_lock()) return;
  reporter.on_note("waiting for another process that is tuning the same problem");
  for (const double deadline = awake_seconds() + 2 * request.budget_s + 60; !lock.try_lock();) {
    if (awake_seconds() > deadline) return reporter.on_note("it is taking too long; tuning without it");
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

void settle_or_tune(const Platform& platform, int ordinal, const Settings& settings, TuningRequest& request,
                    Reporter& reporter) {
  request.batches = request.workload.start_batches();
  Store store =
      open_caches(settings, Access::write, [](const std::string&) {});  // The supervisor has complained.
  const double started_at = platform.clock();
  const DeviceInfo info = platform.describe(ordinal);
  request.spent_s += platform.clock() - started_at;
  Workload& workload = request.workload;
  const TuningLock lock(settings.db_path, info.key() + workload.problem.key());
  wait_for_turn(lock, request, reporter);
  const double start = platform.clock() - request.spent_s;
  const std::unique_ptr<Device> device = platform.open_device(ordinal);
  device->require_compiler();
  reporter.compiler = device->compiler();
  for (;;) {
    const bool settled =
        !request.force && settled_winners(platform, info, device->compiler(), store, workload);
    request.spent_s = platform.clock() - start;
    reporter.bucket = workload.problem.bucket;
    try {
      if (!settled) return tune(platform, *device, store, request, reporter);
      store.forget_miss(info.key(), workload.problem);
      reporter.leave(/*searched=*/false);
    } catch (const Error& error) {
      if (error.kind() != Failure::out_of_memory || workload.problem.bucket == batch_bucket(0)) throw;
      workload.batch = workload.problem.bucket / 2;
      workload.problem.validate(workload.batch);
      workload.preset.clear();
      request.batches = {};
      reporter.on_note(text("{}; trying a batch of {}", error.what(), workload.batch));
    }
  }
}

}  // namespace

void work(const Platform& platform, int ordinal, const Settings& settings, TuningRequest request,
          std::FILE* events) {
  // A compile would otherwise give its memory back, and the next one take 2,000 page faults to get it again.
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TOP_PAD, 64 << 20);
  Reporter reporter(events);
  try {
    settle_or_tune(platform, ordinal, settings, request, reporter);
  } catch (const Error& error) {
    reporter.send({{"event", "error"}, {"kind", error.kind()}, {"text", error.what()}});
  } catch (const std::bad_alloc&) {
    reporter.send(
        {{"event", "error"}, {"kind", Failure::out_of_memory}, {"text", "the host ran out of memory"}});
  } catch (const std::exception& error) {
    reporter.send({{"event", "error"}, {"kind", Failure::tuning}, {"text", error.what()}});
  }
}

}  // namespace sparsesmith
