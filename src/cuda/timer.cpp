#include "cuda/timer.hpp"

#include <algorithm>

#include "core/checking_args.h"

namespace sparsesmith::cuda {
namespace {

class EventStopwatch final : public Stopwatch {
 public:
  explicit EventStopwatch(std::shared_ptr<const Context> context) : context_(std::move(context)) {
    const Context::Scope scope(*context_);
    const RelaxedCapture relaxed;
    for (CUevent& event : events_)
      check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
  }

  ~EventStopwatch() override {
    const Context::Scope scope(*context_);
    for (CUevent event : events_) driver().cuEventDestroy(event);
  }

  EventStopwatch(const EventStopwatch&) = delete;
  EventStopwatch& operator=(const EventStopwatch&) = delete;

  void start(void* stream) override { record(events_[0], stream); }
  void stop(void* stream) override { record(events_[1], stream); }

  std::optional<double> read() override {
    const Context::Scope scope(*context_);
    const RelaxedCapture relaxed;  // Another stream may be being captured.
    float milliseconds = 0;
    if (driver().cuEventElapsedTime(&milliseconds, events_[0], events_[1]) != CUDA_SUCCESS)
      return std::nullopt;
    return 1000.0 * milliseconds;
  }

 private:
  void record(CUevent event, void* stream) const {
    const Context::Scope scope(*context_);
    check(driver().cuEventRecord(event, static_cast<CUstream>(stream)), "recording an event");
  }

  std::shared_ptr<const Context> context_;
  CUevent events_[2] = {};
};

}  // namespace

std::unique_ptr<Stopwatch> make_stopwatch(std::shared_ptr<const Context> context) {
  return std::make_unique<EventStopwatch>(std::move(context));
}

Timer::~Timer() {
  for (CUevent event : events_) driver().cuEventDestroy(event);
}

bool Timer::run_behind_hold(std::span<const LaunchGroup> samples, int hold_us) {
  const Driver& cu = driver();
  HoldArgs args{};
  args.microseconds = static_cast<unsigned long long>(hold_us);
  hold_->launch(args, stream_);
  check(cu.cuEventRecord(events_[0], stream_), "recording an event");
  bool host_led = true, waited = false;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    for (const Launch& launch : samples[i]) {
      launch.executable->launch(*launch.args, stream_);
      waited = waited || launch.executable->waits();
    }
    check(cu.cuEventRecord(events_[i + 1], stream_), "recording an event");
    // A plan that waits gives up the host's lead.
    host_led = host_led && (waited || cu.cuEventQuery(events_[i]) == CUDA_ERROR_NOT_READY);
  }
  check(cu.cuStreamSynchronize(stream_), "timing kernels");
  return host_led;
}

std::vector<double> Timer::time(std::span<const LaunchGroup> samples) {
  while (events_.size() <= samples.size()) {
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
    events_.push_back(event);
  }
  // The retries are bounded because under a profiler, where launches block, the host can never lead.
  constexpr int attempts = 4;
  int hold_us = 60 + 40 * static_cast<int>(samples.size());
  for (int attempt = 1; !run_behind_hold(samples, hold_us) && attempt < attempts; ++attempt) hold_us *= 4;

  std::vector<double> times;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, events_[i], events_[i + 1]), "reading an event");
    times.push_back(1000.0 * milliseconds);
  }
  return times;
}

}  // namespace sparsesmith::cuda
