// Overheads: a warm launch beside the same kernels launched through the driver alone, sampled timing on the
// host and on the GPU, and a first launch's lookup in caches of 1,000 and 100,000 trials.
#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "core/error.hpp"
#include "cuda/driver.hpp"
#include "db/store.hpp"
#include "kernels/nnue/layer/problem.hpp"
#include "kernels/nnue/sparse_linear/args.h"
#include "runtime/platform.hpp"
#include "sparsesmith/sparsesmith.hpp"
#include "tuner/compile_pool.hpp"
#include "tuner/statistics.hpp"

namespace sparsesmith {
namespace {

double microseconds_each(int calls, const std::function<void()>& call) {
  const double start = steady_seconds();
  for (int i = 0; i < calls; ++i) call();
  return (steady_seconds() - start) * 1e6 / calls;
}

void time_lookups() {
  const std::string path =
      std::filesystem::temp_directory_path() / text("sparsesmith-bench-{}.db", steady_seconds());
  Problem wanted = Problem::from("op=sparse-linear inputs=1 width=64 max_active=16");
  wanted.validate(4096);
  auto problem = wanted.as<LayerProblem>();
  for (const int trials : {1'000, 100'000}) {
    Store store(path, Access::write);
    store.atomically([&] {
      for (; store.trial_count() < trials; ++problem.inputs) {
        Winner winner{.run = {.device = "gpu", .problem = problem}};
        store.begin_run(winner.run);
        for (int i = 0; i < 500; ++i) store.add_trial(winner.run.id, {.config = std::string(120, 'c')});
        store.put_winner(winner);
      }
    });
    std::vector<double> times(15);
    for (double& time : times)
      time = microseconds_each(100, [&] {
        require(Store(path, Access::read).winners_like("gpu", wanted).size() == 1,
                "the winner was not found");
      });
    std::printf("open and look up among %6d trials: %.0f us\n", trials, summarise(times).time_us);
  }
  std::filesystem::remove(path);
}

void time_launches() {
  const Platform platform = real_platform(Settings());
  const auto device = platform.open_device(0);
  const cuda::Context context(0);
  const cuda::Context::Scope current(context);
  const Buffer zeros = device->allocate(1 << 24), output = device->allocate(1 << 24),
               workspace = device->allocate(1 << 24);
  device->fill(zeros.get(), 0, 1 << 22);
  SparseLinear layer;
  layer.rows = layer.inputs = 1024;
  layer.width = layer.max_active = 32;
  layer.indices = layer.weight = layer.grad_out = zeros.get();
  layer.out = layer.grad_weight = output.get();
  layer.workspace = workspace.get();
  layer.workspace_bytes = 1 << 24;
  Problem problem = Problem::from("op=sparse-linear inputs=1024 width=32 max_active=32 bias=0");
  problem.validate(layer.rows);
  const auto pitch = static_cast<unsigned>(layer.width * 4);
  SparseLinearArgs args{};
  args.fault = device->fault();
  args.rows = static_cast<int>(layer.rows);
  args.indices = args.weight = args.grad_out = {zeros.get(), pitch};
  args.out = args.grad_weight = {output.get(), pitch};

  Options options;
  options.mode = SPARSESMITH_MODE_OFF;
  const Launcher launcher(options);
  ActivityLog no_log;
  CompilePool pool(*device, 0, no_log);
  for (const Direction direction : both_directions) {
    const Loaded bare =
        pool.load(platform.catalog(problem.facing(direction), device->info()).guesses().front().plan, {});
    bare.plan.bind(args, workspace.get());
    std::vector<double> ours, sampled, driver_alone;
    const auto call = [&] {
      direction == Direction::forward ? launcher.forward(layer) : launcher.backward(layer);
    };
    for (int round = 0; round < 51; ++round) {
      // Few enough calls that the queue never fills.
      ours.push_back(microseconds_each(100, call));
      cuda::driver().cuStreamSynchronize(nullptr);
      launcher.set_timing(default_timing_period);
      sampled.push_back(microseconds_each(2 * default_timing_period, call));
      launcher.set_timing(0);
      cuda::driver().cuStreamSynchronize(nullptr);
      driver_alone.push_back(microseconds_each(100, [&] { bare.executable->launch(args, nullptr); }));
      cuda::driver().cuStreamSynchronize(nullptr);
    }
    std::printf(
        "%s on %s: %.2f us a call, %.2f with sampled timing, %.2f for its %zu kernel launch(es) alone\n",
        std::string(name_of(direction)).c_str(), device->info().name.c_str(), summarise(ours).time_us,
        summarise(sampled).time_us, summarise(driver_alone).time_us, bare.plan.steps.size());
  }
}

/// The shortest pass of any preset, often enough that the GPU never waits for the host.
void time_sampling_on_the_gpu() {
  const auto device = real_platform(Settings()).open_device(0);
  const cuda::Context context(0);
  const cuda::Context::Scope current(context);
  SparseLinear layer;
  layer.rows = 32768;
  layer.inputs = 24576;
  layer.width = 136;
  layer.max_active = 32;
  const std::int64_t bytes = layer.rows * layer.width * 4;
  const Buffer zeros = device->allocate(bytes), output = device->allocate(bytes);
  device->fill(zeros.get(), 0, bytes / 4);
  layer.indices = layer.weight = zeros.get();
  layer.out = output.get();
  Options options;
  options.mode = SPARSESMITH_MODE_OFF;
  const Launcher launcher(options);
  layer.workspace_bytes = launcher.prepare(layer, SPARSESMITH_FORWARD).workspace_bytes;
  const Buffer workspace = device->allocate(layer.workspace_bytes);
  layer.workspace = workspace.get();

  std::vector<double> times[2];
  for (int round = 0; round < 402; ++round) {
    launcher.set_timing(round % 2 * default_timing_period);
    times[round % 2].push_back(microseconds_each(1, [&] {
      for (int i = 0; i < default_timing_period; ++i) launcher.forward(layer);
      cuda::driver().cuStreamSynchronize(nullptr);
    }));
  }
  const double plain = summarise(times[0]).time_us, sampled = summarise(times[1]).time_us;
  std::printf(
      "a loop that the GPU limits: %.2f us a pass, %.2f with sampled timing (%+.2f%%), %lld samples\n",
      plain / default_timing_period, sampled / default_timing_period, 100 * (sampled / plain - 1),
      static_cast<long long>(launcher.activity().front().samples));
}

}  // namespace
}  // namespace sparsesmith

int main() {
  try {
    sparsesmith::time_lookups();
    sparsesmith::time_launches();
    sparsesmith::time_sampling_on_the_gpu();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
