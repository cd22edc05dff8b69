#include "cuda/partition.hpp"

namespace sparsesmith::cuda {
namespace {

// Headers before CUDA 12.5 lack green contexts, so that version's interface is declared here.
constexpr int green_version = 12050, processors_kind = 1;
constexpr unsigned with_default_stream = 1;

struct alignas(8) Resource {
  int kind;
  unsigned char internal[92];
  unsigned processors;
  unsigned char rest[44];
};

template <class... Parameters>
void call(const char* name, Parameters... parameters) {
  void* address = driver().find(name, green_version);
  if (address == nullptr)
    fail(Failure::unavailable, "a part of a GPU needs NVIDIA's driver 555 or newer; this one has no {}",
         name);
  check(reinterpret_cast<CUresult (*)(Parameters...)>(address)(parameters...), "partitioning the GPU");
}

CUdevice device_at(int ordinal) {
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "opening the GPU");
  return device;
}

Resource part_of(CUdevice device, int processors) {
  Resource whole{}, part{}, rest{};
  call("cuDeviceGetDevResource", device, &whole, processors_kind);
  require(processors <= static_cast<int>(whole.processors),
          "SPARSESMITH_PROCESSORS is {}, but the GPU has {} multiprocessors", processors, whole.processors);
  if (processors == static_cast<int>(whole.processors)) return whole;
  unsigned groups = 1;
  call("cuDevSmResourceSplitByCount", &part, &groups, &whole, &rest, 0U, static_cast<unsigned>(processors));
  require(groups == 1, "the driver cannot make a part of the GPU with {} multiprocessors", processors);
  return part;
}

}  // namespace

std::optional<int> processors_of(void* stream) {
  using Find = CUresult (*)(void*, void**);
  const auto find_context = reinterpret_cast<Find>(driver().find("cuStreamGetGreenCtx", green_version));
  const RelaxedCapture relaxed;
  void* context = nullptr;
  if (find_context == nullptr || find_context(stream, &context) != CUDA_SUCCESS || context == nullptr)
    return std::nullopt;
  Resource resource{};
  call("cuGreenCtxGetDevResource", context, &resource, processors_kind);
  return static_cast<int>(resource.processors);
}

int partition_size(int ordinal, int processors) {
  return static_cast<int>(part_of(device_at(ordinal), processors).processors);
}

Partition::Partition(int ordinal, int processors) {
  Resource part = part_of(device_at(ordinal), processors);
  void* description = nullptr;
  call("cuDevResourceGenerateDesc", &description, &part, 1U);
  call("cuGreenCtxCreate", &context_, description, device_at(ordinal), with_default_stream);
}

Partition::~Partition() {
  reinterpret_cast<CUresult (*)(void*)>(driver().find("cuGreenCtxDestroy", green_version))(context_);
}

CUstream Partition::new_stream() const {
  CUstream stream = nullptr;
  call("cuGreenCtxStreamCreate", &stream, context_, unsigned{CU_STREAM_NON_BLOCKING}, 0);
  return stream;
}

}  // namespace sparsesmith::cuda
