#pragma once

#include <memory>
#include <stdexcept>
#include <vector>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

/// A host array and, on a GPU, its copy there. It starts as zeros.
template <class T>
class Array {
 public:
  Array(std::size_t size, bool on_gpu) : host(size), device_(host.data(), [](void*) {}) {
#ifdef WITH_CUDA
    void* memory = nullptr;
    if (on_gpu && cudaMalloc(&memory, (size + 1) * sizeof(T)) != cudaSuccess)
      throw std::runtime_error("cudaMalloc failed: is there a GPU?");
    if (on_gpu) device_ = {memory, [](void* allocated) { cudaFree(allocated); }};
    upload();
#else
    if (on_gpu) throw std::runtime_error("this example was built without the CUDA toolkit");
#endif
  }

  T* address() const { return static_cast<T*>(device_.get()); }
  void upload() { copy(address(), host.data()); }
  void download() { copy(host.data(), address()); }

  std::vector<T> host;

 private:
  void copy([[maybe_unused]] void* to, [[maybe_unused]] const void* from) const {
#ifdef WITH_CUDA
    if (to != from && cudaMemcpy(to, from, host.size() * sizeof(T), cudaMemcpyDefault) != cudaSuccess)
      throw std::runtime_error("cudaMemcpy failed");
#endif
  }

  std::unique_ptr<void, void (*)(void*)> device_;
};
