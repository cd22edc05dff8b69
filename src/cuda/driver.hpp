#pragma once

#include <cuda.h>

#include <string_view>

#include "core/error.hpp"

#define SPARSESMITH_DRIVER_FUNCTIONS(X)          \
  X(cuInit)                                      \
  X(cuDriverGetVersion)                          \
  X(cuGetErrorName)                              \
  X(cuGetErrorString)                            \
  X(cuDeviceGetCount)                            \
  X(cuDeviceGet)                                 \
  X(cuDeviceGetName)                             \
  X(cuDeviceGetAttribute)                        \
  X(cuDeviceGetPCIBusId)                         \
  X(cuDeviceTotalMem)                            \
  X(cuDevicePrimaryCtxRetain)                    \
  X(cuDevicePrimaryCtxRelease)                   \
  X(cuCtxGetCurrent)                             \
  X(cuCtxPushCurrent)                            \
  X(cuCtxPopCurrent)                             \
  X(cuCtxSynchronize)                            \
  X(cuModuleLoadData)                            \
  X(cuModuleUnload)                              \
  X(cuModuleGetFunction)                         \
  X(cuFuncGetAttribute)                          \
  X(cuFuncSetAttribute)                          \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuLaunchKernel)                              \
  X(cuMemAlloc)                                  \
  X(cuMemFree)                                   \
  X(cuMemHostAlloc)                              \
  X(cuMemFreeHost)                               \
  X(cuMemcpyHtoDAsync)                           \
  X(cuMemcpyDtoHAsync)                           \
  X(cuMemcpyDtoDAsync)                           \
  X(cuMemsetD32Async)                            \
  X(cuMemsetD8Async)                             \
  X(cuStreamCreate)                              \
  X(cuStreamDestroy)                             \
  X(cuStreamSynchronize)                         \
  X(cuStreamIsCapturing)                         \
  X(cuThreadExchangeStreamCaptureMode)           \
  X(cuEventCreate)                               \
  X(cuEventDestroy)                              \
  X(cuEventRecord)                               \
  X(cuEventQuery)                                \
  X(cuEventElapsedTime)

namespace sparsesmith::cuda {

struct Driver {
#define X(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  SPARSESMITH_DRIVER_FUNCTIONS(X)
#undef X
  int version = 0;  ///< 13000 for CUDA 13.0.
  CUresult (*look_up)(const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*) = nullptr;

  /// Gives a function as that version of CUDA has it, or null if the driver lacks it.
  void* find(const char* name, int of_version) const;
};

/// Loaded and initialised on first use. Throws, saying what to install, where there is no usable driver.
const Driver& driver();

/// `device_lost` for the results after which cuda.h says that the process must be restarted.
Failure failure_of(int result);

[[noreturn]] void throw_driver_error(CUresult result, std::string_view doing);

inline void check(CUresult result, std::string_view doing) {
  if (result != CUDA_SUCCESS) [[unlikely]] {
    throw_driver_error(result, doing);
  }
}

/// A device's primary context: the one that the CUDA runtime and PyTorch use.
class Context {
 public:
  explicit Context(int ordinal);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// Makes the context current, and afterwards leaves the thread as it found it. Never throws, so that
  /// destructors can use it; if it fails, the call that it guards reports that.
  class Scope {
   public:
    explicit Scope(const Context& context);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    bool pushed_ = false;
  };

 private:
  CUdevice device_ = 0;
  CUcontext handle_ = nullptr;
};

/// Lets this thread allocate and load modules while any stream is being captured into a graph.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace sparsesmith::cuda
