#pragma once

#include "core/device.hpp"

namespace sparsesmith {

/// The loop over a plan's steps. Each device says only how it runs one kernel or GEMM.
class StepExecutable : public Executable {
 public:
  bool waits() const final { return waits_; }

 protected:
  explicit StepExecutable(const Plan& plan);

  void enqueue(const Args& args, void* stream, bool setting_up) const override;

 private:
  /// It is never asked for an empty grid.
  virtual void run_kernel(std::size_t step, std::int64_t blocks, const Args& args, void* stream) const = 0;
  /// Only a device whose plans have GEMMs needs this.
  virtual void run_gemm(std::size_t step, std::size_t gemm, std::int64_t rows, const Args& args,
                        void* stream) const;
  /// Waits for `stream`, and reads one word of device memory.
  virtual unsigned wait_for(const void* word, void* /*stream*/) const {
    return *static_cast<const unsigned*>(word);
  }

  struct Outline {
    Extent blocks;
    bool (*is_needed)(const Args&);
    bool sets_up;
    std::optional<RowCount> count;
    std::size_t gemms;
  };

  std::vector<Outline> steps_;
  bool waits_;
};

}  // namespace sparsesmith
