#include "tuner/device_workshop.hpp"

namespace sparsesmith {

Buffer DeviceWorkshop::find(const HostTensor& tensor) const {
  const char* start = tensor.whole().row<char>(0);
  const auto found = tensors_.find(start);
  if (found == tensors_.end()) return nullptr;
  const Buffer& memory = found->second.memory;
  return {memory, static_cast<char*>(memory.get()) + (tensor.row<char>(0) - start)};
}

void* DeviceWorkshop::place(const HostTensor& tensor, bool is_blank) {
  if (const Buffer known = find(tensor)) return known.get();
  const HostTensor whole = tensor.whole();
  const Buffer memory = allocate_(round_up(whole.bytes(), 4));
  if (is_blank) {
    device_.fill(memory.get(), 0, ceil_div(whole.bytes(), 4));
  } else {
    device_.upload(memory.get(), whole.row(0), whole.bytes());
  }
  tensors_.emplace(whole.row(0), Placed{whole, memory});
  return find(tensor).get();
}

const void* DeviceWorkshop::place(const void* array, std::int64_t bytes) {
  void* copy = arrays_.emplace_back(allocate_(bytes)).get();
  if (bytes > 0) device_.upload(copy, array, bytes);
  return copy;
}

void DeviceWorkshop::enqueue(const ArgsType& type, const OwnedArgs& args, std::int64_t items) {
  constexpr int threads = 256;
  const Kernel kernel{"for_each_item", {type.header}, {{"threads", threads}}, type.name, "", threads};
  if (!binaries_.contains(type.name)) {
    binaries_[type.name] = std::async(std::launch::async, [this, kernel] {
      return std::make_shared<const Binary>(device_.compile(kernel));
    });
  }
  waiting_.push_back({{.steps = {{kernel, {ceil_div(items, threads)}}}}, args});
}

void DeviceWorkshop::finish() {
  for (const auto& [plan, args] : std::exchange(waiting_, {})) {
    const auto executable = device_.load(plan, {binaries_.at(plan.steps[0].kernel.args).get()});
    device_.run({{executable.get(), args}});
  }
  arrays_.clear();
}

void DeviceWorkshop::fetch(const HostTensor& tensor) {
  finish();
  const HostTensor whole = tensor.whole();
  if (const auto placed = tensors_.extract(whole.row(0)))
    device_.download(whole.row(0), placed.mapped().memory.get(), whole.bytes(), nullptr);
}

}  // namespace sparsesmith
