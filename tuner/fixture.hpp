#pragma once

#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "core/device.hpp"
#include "core/operation.hpp"
#include "tuner/device_workshop.hpp"

namespace sparsesmith {

/// A plan and its code on the device.
struct Loaded {
  Plan plan;
  Binaries binaries;
  std::shared_ptr<const Executable> executable;
  std::shared_ptr<Buffer> kept = std::make_shared<Buffer>();  ///< Filled when it is first verified.
};

struct FixtureOptions {
  std::uint64_t seed = 0;
  int row_gap = 0;  ///< Elements between the rows of each matrix that may have a stride.
  std::int64_t max_bytes = std::numeric_limits<std::int64_t>::max();  ///< The limit on device memory.
  bool awkward = false;
};

/// One problem's inputs, outputs and reference on a device, for each of its passes. Its buffers are
/// its own, and exactly as aligned as the problem says.
class Fixture {
 public:
  /// The batches are equally long; the first is the one that is checked.
  Fixture(Device& device, const Problem& problem, const std::vector<IndexRows>& batches,
          const FixtureOptions& options = {});

  Device& device() const { return device_; }
  bool has_saved_state() const { return saved_.bytes > 0; }
  /// The bad values that the example names for its inputs other than the indices.
  const std::vector<BadInput>& bad_inputs() const { return bad_inputs_; }

  /// Makes room for the plan's scratch memory. Launches made earlier are no longer valid.
  void reserve(const Plan& plan, bool has_saved = true);

  /// Batches rotate: any `batch` from 0 up is valid. The plan must have been reserved for.
  Launch launch(const Loaded& loaded, int batch) const;

  /// Points the scratch regions into the workspace again, after a change to the rows or the saved state.
  void bind(const Plan& plan, Args& args) const;

  /// Poisons outputs, saved state and scratch memory, restores what is updated in place, runs the passes and
  /// compares with the reference. Gives what is wrong, or nothing. Either pass may be null, but a saved state
  /// needs the forward pass.
  std::string verify(const Loaded* forward, const Loaded* backward);

  /// Runs one launch, with scratch memory poisoned, and compares that direction's outputs with `scale`
  /// times the reference. A scale of 0 stands for an empty batch.
  std::string run_and_compare(const Plan& plan, const Launch& launch, Direction direction, float scale = 1);

  /// Gives a direction's outputs the content that they have before a launch.
  void reset(Direction direction);
  /// Undoes what launches have done to the tensors that are updated in place.
  void restore();

  /// A digest of the bits in a direction's outputs.
  std::string digest_of(Direction direction);

 private:
  struct Output {
    std::string name;
    Direction direction;
    Comparison comparison;
    bool grows_with_batch;
    const void* initial;  ///< For a tensor that is updated in place, a copy of its memory before any launch.
  };

  /// Memory with guard words after it.
  struct Guarded {
    Buffer buffer;
    std::int64_t bytes = 0;
  };

  Buffer allocate(std::int64_t bytes);
  void set_up(const Loaded& loaded);
  void* keep(std::int64_t bytes);
  void* keep_copy(const HostTensor& tensor);
  /// The bytes of one of the tensor's elements, as kernels see it.
  int size_of(const HostTensor& tensor) const {
    return tensor.typed ? element::bytes(type_) : tensor.element_bytes;
  }
  /// Writes the tensor to `to` as kernels see it, and skips `gap` elements after each row.
  void lay_out(const HostTensor& tensor, int gap, void* to);
  void add_inputs(const Inputs& inputs, Args& args);
  void add_input(const HostTensor& tensor, Args& args);
  void add_output(const Expectation& expectation, Args& args);
  Guarded allocate_guarded(std::int64_t bytes);
  void poison(const Guarded& memory);
  /// Looks at the guard words after `bytes`, and at `more_bytes` of padding with them.
  bool wrote_past(const void* memory, std::int64_t bytes, std::int64_t more_bytes = 0);
  std::string broken_guard(const Plan& plan, const Args& args);
  std::string describe_mismatch(const Output& output, const Mismatches& mismatches, float scale);

  Device& device_;
  int type_;
  int misalignment_;  ///< The bytes by which each typed tensor is moved off its alignment.
  int row_gap_;
  std::int64_t max_bytes_;
  std::shared_ptr<std::int64_t> used_bytes_ = std::make_shared<std::int64_t>();
  std::optional<DeviceWorkshop> made_;  ///< It lasts until the example is on the device.
  std::vector<Buffer> buffers_;
  std::vector<OwnedArgs> batches_;
  std::vector<Output> outputs_;
  std::vector<BadInput> bad_inputs_;
  Guarded saved_, workspace_;
};

}  // namespace sparsesmith
