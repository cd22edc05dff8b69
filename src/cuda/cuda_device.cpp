#include "cuda/cuda_device.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <future>
#include <map>
#include <mutex>
#include <optional>

#include "core/checking_args.h"
#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/trial.hpp"
#include "cuda/executable.hpp"
#include "cuda/nvml.hpp"
#include "cuda/partition.hpp"
#include "cuda/timer.hpp"

namespace sparsesmith {
namespace {

using cuda::check;
using cuda::Context;
using cuda::driver;

constexpr int oldest_architecture = 75;

CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

DeviceInfo describe_device(int ordinal) {
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "opening the GPU");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device), "reading the GPU's limits");
    return value;
  };
  char name[256] = {};
  std::size_t memory = 0;
  check(driver().cuDeviceGetName(name, sizeof name, device), "reading the GPU's name");
  check(driver().cuDeviceTotalMem(&memory, device), "reading the GPU's memory size");
  return {.kind = DeviceKind::cuda,
          .name = name,
          .processors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .architecture = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .threads_per_processor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
          .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
          .memory_bytes = static_cast<std::int64_t>(memory),
          .driver = text("CUDA {}.{}", driver().version / 1000, driver().version % 1000 / 10)};
}

std::string pci_bus_id_of(int ordinal) {
  CUdevice device = 0;
  char id[32] = {};
  if (driver().cuDeviceGet(&device, ordinal) == CUDA_SUCCESS)
    driver().cuDeviceGetPCIBusId(id, sizeof id, device);
  return id;
}

/// One of the kernels with which a device checks and times the others.
struct Tool {
  const char *name, *args;
  int threads;
};

constexpr Tool comparing{"compare_elements", "CompareArgs", 256}, holding{"hold_stream", "HoldArgs", 1},
    reading{"read_vectors", "ReadArgs", 256};
constexpr int reads = 64;  ///< The vectors that each thread of `reading` reads.

Kernel kernel_of(const Tool& tool) {
  return {tool.name,
          {"kernels/common/checking.cuh"},
          {{"threads", tool.threads}, {"reads", reads}},
          tool.args,
          "",
          tool.threads};
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, DeviceInfo info, const Sources& sources, NvrtcSearch search)
      : info_(std::move(info)),
        sources_(sources),
        search_(std::move(search)),
        ordinal_(ordinal),
        pci_bus_id_(pci_bus_id_of(ordinal)) {}

  ~CudaDevice() override {
    if (stream_ == nullptr) return;
    const Context::Scope scope(*context());
    timer_.reset();
    driver().cuStreamDestroy(stream_);
  }

  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  const DeviceInfo& info() const override { return info_; }

  void follow(void* stream) override {
    const std::optional<int> processors = info_.is_partition ? std::nullopt : cuda::processors_of(stream);
    if (!processors || *processors >= info_.processors) return;
    info_.processors = *processors;
    info_.is_partition = true;
  }

  Fault* fault() override {
    context();
    std::call_once(made_fault_, [this] { new ((fault_ = allocate_pinned(sizeof(Fault))).get()) Fault{}; });
    return static_cast<Fault*>(fault_.get());
  }

  std::string compiler() override {
    find_nvrtc();
    return nvrtc_ ? nvrtc_->version() : "";
  }

  void require_compiler() override {
    if (compiler().empty()) throw Error(Failure::unavailable, why_no_nvrtc_);
  }

  Binary compile(const Kernel& kernel) override {
    require_compiler();
    return {nvrtc_->compile(sources_.expand(kernel.source())), nvrtc_->version()};
  }

  std::unique_ptr<Executable> load(const Plan& plan, const Binaries& binaries) override {
    const bool multiplies =
        std::ranges::any_of(plan.steps, [](const Step& step) { return !step.gemms.empty(); });
    return cuda::load_executable(modules_, context(), info_, plan, binaries, multiplies ? blas() : nullptr);
  }

  bool is_capturing(void* stream) override {
    const Context::Scope scope(*context());
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    // The legacy stream answers with an error while a blocking stream is being captured.
    return driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &status) != CUDA_SUCCESS ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  std::unique_ptr<Stopwatch> stopwatch() override { return cuda::make_stopwatch(context()); }

  Buffer allocate(std::int64_t bytes) override {
    const Context::Scope scope(*context());
    CUdeviceptr address = 0;
    check(driver().cuMemAlloc(&address, static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1))),
          text("allocating {} MB", bytes >> 20));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
    return {reinterpret_cast<void*>(address), [context = context()](void* memory) {
              const Context::Scope inner(*context);
              driver().cuMemFree(address_of(memory));
            }};
  }

  Buffer allocate_pinned(std::int64_t bytes) override {
    const Context::Scope scope(*context());
    const cuda::RelaxedCapture relaxed;
    void* pinned = nullptr;
    check(driver().cuMemHostAlloc(&pinned, static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1)),
                                  CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_PORTABLE),
          text("pinning {} MB of host memory", bytes >> 20));
    return {pinned, [context = context()](void* memory) {
              const Context::Scope inner(*context);
              driver().cuMemFreeHost(memory);
            }};
  }

  void synchronise() override {
    const Context::Scope scope(*context());
    check(driver().cuCtxSynchronize(), "waiting for the GPU");
  }

  void upload(void* to, const void* from, std::int64_t bytes) override {
    const Context::Scope scope(*context());
    check(driver().cuMemcpyHtoDAsync(address_of(to), from, static_cast<std::size_t>(bytes), stream()),
          "copying to the GPU");
    wait();
  }

  void download(void* to, const void* from, std::int64_t bytes, void* stream) override {
    const Context::Scope scope(*context());
    const cuda::RelaxedCapture relaxed;
    auto* handle = static_cast<CUstream>(stream);
    check(driver().cuMemcpyDtoHAsync(to, address_of(from), static_cast<std::size_t>(bytes), handle),
          "copying from the GPU");
    check(driver().cuStreamSynchronize(handle), "copying from the GPU");
  }

  void copy(void* to, const void* from, std::int64_t bytes) override {
    const Context::Scope scope(*context());
    check(driver().cuMemcpyDtoDAsync(address_of(to), address_of(from), static_cast<std::size_t>(bytes),
                                     stream()),
          "copying on the GPU");
    wait();
  }

  void fill(void* to, std::uint32_t word, std::int64_t words) override {
    const Context::Scope scope(*context());
    check(driver().cuMemsetD32Async(address_of(to), word, static_cast<std::size_t>(words), stream()),
          "filling a buffer");
    wait();
  }

  Mismatches compare(const Comparison& comparison) override {
    struct Exchange {
      Comparison comparison;
      Mismatches mismatches;
    } exchange{comparison, {0, ~0ULL}};
    if (!compare_) {
      exchange_ = allocate(sizeof exchange);
      compare_ = load_tool(comparing, std::int64_t{info_.processors} * 8);
    }
    upload(exchange_.get(), &exchange, sizeof exchange);
    auto* on_device = static_cast<Exchange*>(exchange_.get());
    const CompareArgs args{{}, &on_device->comparison, &on_device->mismatches};
    compare_->launch(args, stream_);
    download(&exchange, exchange_.get(), sizeof exchange, stream_);
    return exchange.mismatches;
  }

  void run(const LaunchGroup& launches) override {
    const Context::Scope scope(*context());
    for (const Launch& launch : launches) launch.executable->launch(*launch.args, stream());
    wait();
  }

  std::vector<double> time(std::span<const LaunchGroup> samples) override {
    const Context::Scope scope(*context());
    if (!timer_) timer_.emplace(load_tool(holding, 1), stream());
    return timer_->time(samples);
  }

  void expect_tuning() override {
    for (const Tool* tool : {&comparing, &holding, &reading}) compiled(*tool);
    // NVML takes long to start, and the first look at the clocks would wait for it.
    starting_nvml_ = std::async(std::launch::async, [this] { cuda::read_condition(pci_bus_id_); });
  }

  double wait_us() override {
    std::vector<double> times(17);
    for (double& time : times) {
      const double start = steady_seconds();
      watch(0);
      time = 1e6 * (steady_seconds() - start);
    }
    return summarise(times).time_us;
  }

  std::string interference() override {
    // NVML shows who has a context but not who is busy, and a waiting trainer has one too. The GPU's own
    // clock shows it: another process's time slices are gaps in what one running thread sees.
    // A desktop's compositor takes up to a tenth in short slices, which leave a median of timings as it is.
    constexpr unsigned long long watch_us = 12'000, tolerated_ns = watch_us * 1000 / 5;
    const unsigned long long lost_ns = watch(watch_us);
    const cuda::GpuCondition condition = cuda::read_condition(pci_bus_id_);
    if (lost_ns <= tolerated_ns) return condition.throttling;
    return text("other work took {:.0f}% of the GPU's time{}",
                std::min(100.0, static_cast<double>(lost_ns) / (watch_us * 10)),
                condition.processes > 1 ? text(" ({} processes use it)", condition.processes) : "");
  }

  Ceilings ceilings(std::int64_t max_bytes) override {
    constexpr std::int64_t bytes_read = std::int64_t{1} << 31;
    const auto floor_of = [](std::int64_t bytes) {
      return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)));
    };
    const std::int64_t far = floor_of(std::min({max_bytes, info_.memory_bytes / 8, bytes_read / 2}));
    if (far < 4 * info_.l2_bytes) return {};
    const Buffer memory = allocate(far);
    fill(memory.get(), 0, far / 4);
    const auto tool = load_tool(reading, bytes_read / (std::int64_t{16} * reading.threads * reads));
    const auto rate = [&](std::int64_t footprint) {
      const ReadArgs args{{}, memory.get(), static_cast<unsigned>(footprint / 16), reading.threads};
      return bytes_read / std::ranges::min(time(std::vector<LaunchGroup>(5, {{tool.get(), args}})));
    };
    return {rate(far), rate(floor_of(info_.l2_bytes / 3)), rate(16 << 10)};
  }

 private:
  /// A context takes a few tenths of a second to make, during which a tune is already compiling.
  const std::shared_ptr<const Context>& context() {
    if (has_context_) return context_;
    const std::scoped_lock lock(context_mutex_);
    const cuda::RelaxedCapture relaxed;
    if (!has_context_) context_ = std::make_shared<Context>(ordinal_);
    has_context_ = true;
    return context_;
  }

  std::shared_ptr<const cuda::Blas> blas() {
    const std::scoped_lock lock(blas_mutex_);
    if (!blas_) blas_ = std::make_shared<cuda::Blas>(context(), search_.places);
    return blas_;
  }

  void find_nvrtc() {
    std::call_once(looked_for_nvrtc_, [this] {
      try {
        nvrtc_.emplace(search_, info_.architecture);
      } catch (const Error& error) {
        why_no_nvrtc_ = error.what();
      }
    });
  }

  CUstream stream() {
    std::call_once(made_stream_, [this] {
      if (info_.is_partition) {
        stream_ = partition_.emplace(ordinal_, info_.processors).new_stream();
      } else {
        check(driver().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "creating a stream");
      }
    });
    return stream_;
  }

  void wait() { check(driver().cuStreamSynchronize(stream()), "running kernels"); }

  const std::shared_future<Binary>& compiled(const Tool& tool) {
    std::shared_future<Binary>& binary = tools_[&tool];
    if (!binary.valid())
      binary = std::async(std::launch::async, [this, &tool] { return compile(kernel_of(tool)); });
    return binary;
  }

  std::unique_ptr<Executable> load_tool(const Tool& tool, std::int64_t blocks) {
    return load({.steps = {{kernel_of(tool), {blocks}}}}, {std::make_shared<Binary>(compiled(tool).get())});
  }

  /// Keeps one thread running for so long, and gives the nanoseconds for which it was kept off the GPU.
  unsigned long long watch(unsigned long long microseconds) {
    const Context::Scope scope(*context());
    unsigned long long lost_ns = 0;
    if (!watch_) {
      lost_ns_ = allocate(sizeof lost_ns);
      watch_ = load_tool(holding, 1);
    }
    const HoldArgs args{{}, microseconds, static_cast<unsigned long long*>(lost_ns_.get())};
    watch_->launch(args, stream());
    download(&lost_ns, lost_ns_.get(), sizeof lost_ns, stream());
    return lost_ns;
  }

  DeviceInfo info_;
  const Sources& sources_;
  NvrtcSearch search_;
  int ordinal_;
  std::string pci_bus_id_;
  std::mutex context_mutex_;
  std::atomic<bool> has_context_ = false;
  std::once_flag made_fault_;
  std::shared_ptr<const Context> context_;
  Buffer fault_;

  cuda::Modules modules_;
  std::mutex blas_mutex_;
  std::shared_ptr<const cuda::Blas> blas_;

  std::once_flag looked_for_nvrtc_;
  std::optional<Nvrtc> nvrtc_;
  std::string why_no_nvrtc_;

  std::once_flag made_stream_;
  std::optional<cuda::Partition> partition_;
  CUstream stream_ = nullptr;
  std::optional<cuda::Timer> timer_;
  std::unique_ptr<Executable> compare_, watch_;
  Buffer exchange_, lost_ns_;
  /// These are last, so that their threads end first.
  std::map<const Tool*, std::shared_future<Binary>> tools_;
  std::future<void> starting_nvml_;
};

}  // namespace

std::vector<DeviceInfo> list_cuda_devices(Holding holding) {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "counting GPUs");
  if (count == 0)
    fail(Failure::unavailable, "the NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES");
  std::vector<DeviceInfo> devices(static_cast<std::size_t>(count));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    DeviceInfo& device = devices[static_cast<std::size_t>(ordinal)] = describe_device(ordinal);
    if (holding.architecture != 0) device = device.held_to(holding.architecture);
    if (holding.processors == 0) continue;
    const int processors = cuda::partition_size(ordinal, holding.processors);
    device.is_partition = processors < std::exchange(device.processors, processors);
  }
  return devices;
}

NvrtcSearch nvrtc_search_for_driver(std::vector<std::string> nvrtc_places) {
  return {std::move(nvrtc_places), driver().version / 1000};
}

std::unique_ptr<Device> open_cuda_device(int ordinal, const Sources& sources,
                                         std::vector<std::string> nvrtc_places, Holding holding) {
  const std::vector<DeviceInfo> devices = list_cuda_devices(holding);
  if (ordinal < 0 || ordinal >= std::ssize(devices)) {
    fail(Failure::unavailable, "there is no cuda:{}; the driver sees {} GPU(s)", ordinal, devices.size());
  }
  const DeviceInfo& info = devices[static_cast<std::size_t>(ordinal)];
  if (info.architecture < oldest_architecture) {
    fail(Failure::unavailable, "{} is sm_{}; sparsesmith needs sm_{} (Turing) or newer", info.name,
         info.architecture, oldest_architecture);
  }
  return std::make_unique<CudaDevice>(ordinal, info, sources,
                                      nvrtc_search_for_driver(std::move(nvrtc_places)));
}

}  // namespace sparsesmith
