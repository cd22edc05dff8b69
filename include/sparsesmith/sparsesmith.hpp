// A thin C++ wrapper over the C headers: ownership, defaults and exceptions.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

#include "sparsesmith/chess.h"
#include "sparsesmith/collection.h"
#include "sparsesmith/dense.h"
#include "sparsesmith/embedding.h"
#include "sparsesmith/sparsesmith.h"
#include "sparsesmith/update.h"

namespace sparsesmith {

// The inline namespace keeps these names apart from the library's own at link time.
inline namespace v1 {

class Exception : public std::runtime_error {
 public:
  explicit Exception(sparsesmith_status status)
      : std::runtime_error(sparsesmith_last_error()), status_(status) {}
  sparsesmith_status status() const { return status_; }

 private:
  sparsesmith_status status_;
};

inline void throw_if_failed(sparsesmith_status status) {
  if (status != SPARSESMITH_OK) throw Exception(status);
}

/// One of the C structs, zeroed and with its size set.
template <class Struct>
struct Sized : Struct {
  Sized() : Struct() { this->struct_size = sizeof(Struct); }
};

using Options = Sized<sparsesmith_runtime_options>;
using Kernels = Sized<sparsesmith_choice>;
using ReaderOptions = Sized<sparsesmith_reader_options>;
using Positions = Sized<sparsesmith_positions>;
using PassActivity = Sized<sparsesmith_activity>;

/// An operation's arguments, with the four C functions that take them.
template <class Struct, auto SavedBytes, auto Prepare, auto Forward, auto Backward>
struct Arguments : Sized<Struct> {
  static constexpr auto saved_bytes_function = SavedBytes;
  static constexpr auto prepare_function = Prepare;
  static constexpr auto forward_function = Forward;
  static constexpr auto backward_function = Backward;
};

#define SPARSESMITH_ARGUMENTS(name)                                                                    \
  Arguments<sparsesmith_##name##_args, sparsesmith_##name##_saved_bytes, sparsesmith_##name##_prepare, \
            sparsesmith_##name##_forward, sparsesmith_##name##_backward>
using SparseLinear = SPARSESMITH_ARGUMENTS(sparse_linear);
using DoubleTransformer = SPARSESMITH_ARGUMENTS(double_transformer);
using ComposedTransformer = SPARSESMITH_ARGUMENTS(composed_transformer);
using Embedding = SPARSESMITH_ARGUMENTS(embedding);
using EmbeddingLinear = SPARSESMITH_ARGUMENTS(embedding_linear);
using EmbeddingCollection = SPARSESMITH_ARGUMENTS(embedding_collection);
using BucketedLinear = SPARSESMITH_ARGUMENTS(bucketed_linear);
#undef SPARSESMITH_ARGUMENTS
#define SPARSESMITH_FORWARD_ONLY(name)                                                                      \
  Arguments<sparsesmith_##name##_args, nullptr, sparsesmith_##name##_prepare, sparsesmith_##name##_forward, \
            nullptr>
using OptimizerUpdate = SPARSESMITH_FORWARD_ONLY(update);
using CatchUp = SPARSESMITH_FORWARD_ONLY(catch_up);
using BucketGroups = SPARSESMITH_FORWARD_ONLY(bucket_groups);
using BoardFeatures = SPARSESMITH_FORWARD_ONLY(board_features);
#undef SPARSESMITH_FORWARD_ONLY

template <class Operation>
std::int64_t saved_bytes(const Operation& args) {
  std::int64_t bytes = 0;
  throw_if_failed(Operation::saved_bytes_function(&args, &bytes));
  return bytes;
}

/// Owns a sparsesmith_runtime.
class Launcher {
 public:
  explicit Launcher(const Options& options = Options()) : runtime_(nullptr, sparsesmith_runtime_destroy) {
    sparsesmith_runtime* created = nullptr;
    throw_if_failed(sparsesmith_runtime_create(&options, &created));
    runtime_.reset(created);
  }

  template <class Operation>
  Kernels prepare(const Operation& args, int direction, bool indices_are_ready = false) const {
    Kernels choice;
    throw_if_failed(Operation::prepare_function(get(), &args, direction, indices_are_ready ? 1 : 0, &choice));
    return choice;
  }

  template <class Operation>
  void forward(const Operation& args) const {
    throw_if_failed(Operation::forward_function(get(), &args));
  }

  template <class Operation>
  void backward(const Operation& args) const {
    throw_if_failed(Operation::backward_function(get(), &args));
  }

  void check(int device) const { throw_if_failed(sparsesmith_check(get(), device)); }
  void check_thread(int device) const { throw_if_failed(sparsesmith_check_thread(get(), device)); }
  void reload() const { throw_if_failed(sparsesmith_runtime_reload(get())); }

  bool refresh() const {
    std::int32_t changed = 0;
    throw_if_failed(sparsesmith_runtime_refresh(get(), &changed));
    return changed != 0;
  }

  void set_timing(int period) const { throw_if_failed(sparsesmith_runtime_set_timing(get(), period)); }
  void save_activity() const { throw_if_failed(sparsesmith_runtime_save_activity(get())); }

  std::vector<PassActivity> activity() const {
    std::vector<PassActivity> all;
    for (PassActivity next;; all.push_back(next)) {
      throw_if_failed(sparsesmith_runtime_activity(get(), static_cast<std::int64_t>(all.size()), &next));
      if (next.problem == nullptr) return all;
    }
  }

  sparsesmith_runtime* get() const { return runtime_.get(); }

 private:
  std::unique_ptr<sparsesmith_runtime, void (*)(sparsesmith_runtime*)> runtime_;
};

/// Owns a sparsesmith_served_table. Its launcher must outlive it.
class ServingTable {
 public:
  using Statistics = Sized<sparsesmith_table_statistics>;

  static ServingTable prepared(const Launcher& launcher, const Embedding& sample,
                               int layout = SPARSESMITH_TUNED_LAYOUT,
                               int row_order = SPARSESMITH_TUNED_ORDER) {
    sparsesmith_served_table* created = nullptr;
    throw_if_failed(sparsesmith_prepared_table_create(launcher.get(), &sample, layout, row_order, &created));
    return ServingTable(created);
  }

  static ServingTable tiered(const Launcher& launcher, const Embedding& sample, std::int64_t budget_bytes) {
    sparsesmith_served_table* created = nullptr;
    throw_if_failed(sparsesmith_tiered_table_create(launcher.get(), &sample, budget_bytes, &created));
    return ServingTable(created);
  }

  static ServingTable from_file(const Launcher& launcher, const Embedding& sample, const char* path,
                                std::int64_t offset, std::int64_t budget_bytes,
                                std::int64_t host_budget_bytes) {
    sparsesmith_served_table* created = nullptr;
    throw_if_failed(sparsesmith_file_table_create(launcher.get(), &sample, path, offset, budget_bytes,
                                                  host_budget_bytes, &created));
    return ServingTable(created);
  }

  void prefetch(const Embedding& args) const {
    throw_if_failed(sparsesmith_served_table_prefetch(get(), &args));
  }
  void lookup(const Embedding& args) const { throw_if_failed(sparsesmith_served_table_lookup(get(), &args)); }
  void rerank(const Embedding* sample = nullptr) const {
    throw_if_failed(sparsesmith_served_table_rerank(get(), sample));
  }

  Kernels choice() const {
    Kernels kernels;
    throw_if_failed(sparsesmith_served_table_choice(get(), &kernels));
    return kernels;
  }

  Statistics statistics(bool reset = false) const {
    Statistics figures;
    throw_if_failed(sparsesmith_served_table_statistics(get(), reset ? 1 : 0, &figures));
    return figures;
  }

  sparsesmith_served_table* get() const { return table_.get(); }

 private:
  explicit ServingTable(sparsesmith_served_table* table) : table_(table, sparsesmith_served_table_destroy) {}

  std::unique_ptr<sparsesmith_served_table, void (*)(sparsesmith_served_table*)> table_;
};

/// Owns a sparsesmith_reader.
class PositionReader {
 public:
  explicit PositionReader(const ReaderOptions& options) : reader_(nullptr, sparsesmith_reader_destroy) {
    sparsesmith_reader* created = nullptr;
    throw_if_failed(sparsesmith_reader_create(&options, &created));
    reader_.reset(created);
  }

  /// Gives the count of positions.
  std::int64_t read(const Positions& positions, int timeout_ms = -1) const {
    std::int64_t count = 0;
    throw_if_failed(sparsesmith_reader_read(get(), &positions, timeout_ms, &count));
    return count;
  }

  sparsesmith_reader* get() const { return reader_.get(); }

 private:
  std::unique_ptr<sparsesmith_reader, void (*)(sparsesmith_reader*)> reader_;
};

}  // namespace v1
}  // namespace sparsesmith
