#pragma once

#include <functional>
#include <future>
#include <map>

#include "core/device.hpp"
#include "core/workshop.hpp"

namespace sparsesmith {

/// Makes an example's tensors on a device. Its plain kernels compile side by side, and run at `finish`.
class DeviceWorkshop final : public Workshop {
 public:
  DeviceWorkshop(Device& device, std::function<Buffer(std::int64_t bytes)> allocate)
      : device_(device), allocate_(std::move(allocate)) {}

  bool is_on_device() const override { return true; }
  void fetch(const HostTensor& tensor) override;

  /// Gives the tensor's memory on the device, or null if its elements are on the host.
  Buffer find(const HostTensor& tensor) const;
  /// Runs the waiting kernels, and frees the arrays that they were given.
  void finish();

 private:
  struct Placed {
    HostTensor whole;  ///< Holding it keeps another tensor from taking its address on the host.
    Buffer memory;
  };
  struct Waiting {
    Plan plan;
    OwnedArgs args;
  };

  void* place(const HostTensor& tensor, bool is_blank) override;
  const void* place(const void* array, std::int64_t bytes) override;
  void enqueue(const ArgsType& type, const OwnedArgs& args, std::int64_t items) override;

  Device& device_;
  std::function<Buffer(std::int64_t)> allocate_;
  std::map<const void*, Placed> tensors_;
  std::vector<Buffer> arrays_;
  std::map<std::string, std::shared_future<std::shared_ptr<const Binary>>> binaries_;
  std::vector<Waiting> waiting_;
};

}  // namespace sparsesmith
