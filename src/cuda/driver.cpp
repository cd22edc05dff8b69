#include "cuda/driver.hpp"

#include "core/shared_library.hpp"

namespace sparsesmith::cuda {
namespace {

/// Asking for this version's functions gives one set of signatures, whatever the header and the driver.
constexpr int interface_version = 12000;

std::string describe(const Driver& functions, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  functions.cuGetErrorName(result, &name);
  functions.cuGetErrorString(result, &meaning);
  return name != nullptr && meaning != nullptr ? text("{} ({})", meaning, name)
                                               : text("error {}", static_cast<int>(result));
}

Driver load_driver() {
  Driver functions;
  try {
    SharedLibrary("libcuda.so.1").bind(functions.look_up, "cuGetProcAddress_v2");
  } catch (const Error& error) {
    fail(Failure::unavailable, "no usable NVIDIA driver ({}). To use a GPU, install driver 525 or newer",
         error.what());
  }
  const auto address_of = [&](const char* name) {
    void* address = functions.find(name, interface_version);
    if (address == nullptr) {
      fail(Failure::unavailable, "the NVIDIA driver has no {}. To use a GPU, install driver 525 or newer",
           name);
    }
    return address;
  };
#define X(name) functions.name = reinterpret_cast<decltype(functions.name)>(address_of(#name));
  SPARSESMITH_DRIVER_FUNCTIONS(X)
#undef X
  if (const CUresult result = functions.cuInit(0); result != CUDA_SUCCESS) {
    fail(Failure::unavailable,
         "the NVIDIA driver did not start: {}. Check nvidia-smi and CUDA_VISIBLE_DEVICES",
         describe(functions, result));
  }
  functions.cuDriverGetVersion(&functions.version);
  return functions;
}

}  // namespace

void* Driver::find(const char* name, int of_version) const {
  void* address = nullptr;
  const CUresult result = look_up(name, &address, of_version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  return result == CUDA_SUCCESS ? address : nullptr;
}

Failure failure_of(int result) {
  // Older headers lack the names of CUDA_ERROR_CONTAINED, CUDA_ERROR_TENSOR_MEMORY_LEAK and
  // CUDA_ERROR_MPS_CLIENT_TERMINATED.
  constexpr int contained = 226, tensor_memory_leak = 721, mps_client_terminated = 810;
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return Failure::out_of_memory;
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case contained:
    case tensor_memory_leak:
    case mps_client_terminated:
      return Failure::device_lost;
    default:
      return Failure::device;
  }
}

const Driver& driver() {
  static const Driver functions = load_driver();
  return functions;
}

void throw_driver_error(CUresult result, std::string_view doing) {
  fail(failure_of(result), "CUDA failed while {}: {}", doing, describe(driver(), result));
}

Context::Context(int ordinal) {
  check(driver().cuDeviceGet(&device_, ordinal), "opening the GPU");
  const CUresult result = driver().cuDevicePrimaryCtxRetain(&handle_, device_);
  if (result == CUDA_ERROR_DEVICE_UNAVAILABLE) {
    fail(Failure::busy,
         "the GPU is in exclusive-process mode, and another process has it. Run `sparsesmith tune` when that "
         "one has "
         "ended; a trainer's misses are kept until then");
  }
  check(result, "creating a context");
}

Context::~Context() {
  driver().cuDevicePrimaryCtxRelease(device_);
}

Context::Scope::Scope(const Context& context) {
  CUcontext current = nullptr;
  driver().cuCtxGetCurrent(&current);
  pushed_ = current != context.handle_ && driver().cuCtxPushCurrent(context.handle_) == CUDA_SUCCESS;
}

Context::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

}  // namespace sparsesmith::cuda
