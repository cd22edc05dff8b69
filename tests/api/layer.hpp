#pragma once

#include <gmock/gmock.h>

#include <vector>

#include "sparsesmith/sparsesmith.hpp"
#include "tests/support/devices.hpp"

namespace sparsesmith {

/// A sparse-linear layer of 8 inputs on a device, whose weight row i is all i + 1, with two index rows.
class SmallLayer {
 public:
  static constexpr std::size_t inputs = 8, width = 4;

  explicit SmallLayer(int ordinal) : device(test_platform().open_device(ordinal)) {
    std::vector<float> weights(inputs * width);
    for (std::size_t i = 0; i < inputs; ++i)
      std::fill_n(&weights[i * width], width, static_cast<float>(i + 1));
    args.device = ordinal;
    args.rows = 2;
    args.max_active = 4;
    args.inputs = inputs;
    args.width = width;
    args.indices = put<int>({3, -1, 7, 7, 2, 2, -1, 0});
    args.weight = put(weights);
    args.out = put(std::vector<float>(2 * width, -1));
    args.grad_out = put<float>({1, 1, 1, 1, 10, 10, 10, 10});
    args.grad_weight = put(std::vector<float>(inputs * width, -1));
  }

  template <class T>
  void* put(const std::vector<T>& values) {
    const auto bytes = static_cast<std::int64_t>(values.size() * sizeof(T));
    device->upload(buffers_.emplace_back(device->allocate(bytes)).get(), values.data(), bytes);
    return buffers_.back().get();
  }

  /// Waits for the layer's stream.
  std::vector<float> first_column(const void* matrix, std::size_t rows) const {
    std::vector<float> column(rows);
    for (std::size_t r = 0; r < rows; ++r)
      device->download(&column[r], static_cast<const float*>(matrix) + r * width, sizeof(float), args.stream);
    return column;
  }

  void expect_right_results() const {
    EXPECT_THAT(first_column(args.out, 2), testing::ElementsAre(4, 6));
    EXPECT_THAT(first_column(args.grad_weight, inputs), testing::ElementsAre(0, 0, 20, 1, 0, 0, 0, 0));
  }

  std::unique_ptr<Device> device;
  SparseLinear args;

 private:
  std::vector<Buffer> buffers_;
};

inline Launcher launcher_without_cache() {
  Options options;
  options.mode = SPARSESMITH_MODE_OFF;
  return Launcher(options);
}

}  // namespace sparsesmith
